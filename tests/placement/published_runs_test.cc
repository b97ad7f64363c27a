#include "tests/support/published_runs.h"

#include <algorithm>
#include <cmath>

#include "tests/support/checks.h"

namespace tierline {
namespace {

struct Constant {
  double Fitted::* field;
  double most;
};
constexpr auto kConstants = std::to_array<Constant>({{&Fitted::vram_share, 1},
                                                     {&Fitted::ram_share, 1},
                                                     {&Fitted::drive_share, 1},
                                                     {&Fitted::core_share, 1},
                                                     {&Fitted::gpu_layer_seconds, 1e-3},
                                                     {&Fitted::handoff_seconds, 1e-3}});
// Far from the answer, so that no fit has seen the row that it leaves out.
constexpr Fitted kStart = {0.7, 0.7, 0.7, 0.7, 1e-4, 1e-4};

// Cauchy's loss: an engine that loses time in ways of its own cannot steer the fit.
double Loss(std::span<const PublishedRun> runs, const Fitted& fitted) {
  double loss = 0;
  for (const PublishedRun& run : runs)
    loss += std::log1p(std::pow(std::log(run.Predicted(fitted) / run.decode_tok_s) / 0.25, 2));
  return loss;
}

Fitted Fit(std::span<const PublishedRun> runs) {
  Fitted best = kStart;
  double least = Loss(runs, best);
  for (const double step : {1.4, 1.15, 1.05}) {
    for (double before = INFINITY; least < before - 1e-3;) {
      before = least;
      for (const auto& [field, most] : kConstants) {
        for (const double factor : {step, 1 / step}) {
          Fitted other = best;
          other.*field = std::min(best.*field * factor, most);
          if (const double loss = Loss(runs, other); loss < least)
            std::tie(best, least) = std::pair(other, loss);
        }
      }
    }
  }
  return best;
}

class PublishedRunsTest : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(TestData("published-runs.csv"));
    runs_ = PublishedRun::Read(TestData("published-runs.csv"));
    ASSERT_GT(runs_.size(), 2 * kConstants.size());
  }

  std::vector<PublishedRun> runs_;
};

TEST_F(PublishedRunsTest, ARowThatTheFitNeverSawIsPredictedWithinAQuarter) {
  std::vector<double> errors;
  for (int left_out = 0; left_out < std::ssize(runs_); ++left_out) {
    std::vector<PublishedRun> others = runs_;
    others.erase(others.begin() + left_out);
    const PublishedRun& run = runs_[left_out];
    const double predicted = run.Predicted(Fit(others));
    errors.push_back(std::abs(predicted / run.decode_tok_s - 1));
    absl::PrintF("%s  published %6.1f  predicted %6.1f  %+4.0f%%\n", run.id, run.decode_tok_s,
                 predicted, 100 * (predicted / run.decode_tok_s - 1));
  }
  std::ranges::sort(errors);
  absl::PrintF("median %.1f%%, worst %.0f%%\n", 100 * errors[errors.size() / 2],
               100 * errors.back());
  EXPECT_LE(errors[errors.size() / 2], 0.25);
}

TEST_F(PublishedRunsTest, TheCataloguesConstantsAreAsGoodAsTheFit) {
  const Fitted fitted = Fit(runs_);
  for (const Constant& constant : kConstants) absl::PrintF("%.3g\n", fitted.*constant.field);
  EXPECT_LE(Loss(runs_, Fitted()), 1.05 * Loss(runs_, fitted));
}

}  // namespace
}  // namespace tierline
