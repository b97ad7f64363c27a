#include "policies/split.h"

#include <algorithm>

#include "tests/support/checks.h"

namespace tierline {
namespace {

// A 1 MB expert uploads in 40 us, and the CPU runs it in 20.
constexpr SplitRates kRates{
    .upload_byte = 40e-12, .gpu_pass = 10e-6, .handoff = 5e-6, .cpu_weight = 4e-12};
constexpr Miss kMiss{1'000'000, 5'000'000, 1, 0};

int64_t Uploads(const std::vector<Miss>& misses, const SplitRates& rates) {
  return std::ranges::count(ChooseUploads(misses, rates), true);
}

TEST(SplitTest, BothProcessorsEndTogether) {
  EXPECT_EQ(Uploads(std::vector(9, kMiss), kRates), 3);
  EXPECT_EQ(Uploads({kMiss}, kRates), 0);
  EXPECT_EQ(Uploads({}, kRates), 0);
}

TEST(SplitTest, ASlowHandOffLeavesTheCpuOut) {
  SplitRates rates = kRates;
  rates.handoff = 100e-6;
  EXPECT_EQ(Uploads(std::vector(2, kMiss), rates), 2);
}

TEST(SplitTest, BusyAndRecurringExpertsGoFirst) {
  std::vector misses(4, kMiss);
  misses[1].tokens = 12;
  EXPECT_THAT(ChooseUploads(misses, kRates), testing::ElementsAre(false, true, false, false));
  EXPECT_EQ(Uploads({{kMiss.bytes, kMiss.weights, 1, 2}}, kRates), 1);
}

TEST(SplitTest, TheCpuIsTriedAndThenLearntDespiteOutliers) {
  SplitRates rates = kRates;
  rates.cpu_weight = 0;
  EXPECT_EQ(Uploads(std::vector(3, kMiss), rates), 0);
  rates.LearnCpu(1e6, 1e-3);
  rates.LearnCpu(1e6, 1);
  EXPECT_DOUBLE_EQ(rates.cpu_weight, 1.125e-9);
  EXPECT_EQ(Uploads(std::vector(3, kMiss), rates), 3);
}

}  // namespace
}  // namespace tierline
