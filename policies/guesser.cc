#include "policies/guesser.h"

#include <algorithm>
#include <cmath>

namespace tierline {
namespace {

constexpr float kLeastScore = 0.02F;
constexpr float kLeastChance = 0.04F;
constexpr float kBinMemory = 1000;  // Candidates.
constexpr double kFading = 1.0 / 256;
// A read also costs an interrupt, and memory bandwidth that the kernels want.
constexpr double kCostOverStart = 1.5;
constexpr int64_t kRouterTrials = 512;
constexpr int64_t kRouterRetry = 32;

void Follow(double& average, double sample) {
  // A descheduled thread says little about the next call.
  average = average == 0 ? sample : average + (std::min(sample, 3 * average) - average) / 32;
}

}  // namespace

Guesser::Bin& Guesser::BinOf(float score) {
  return record().bins[std::min(static_cast<int>(std::sqrt(score) * kBins), kBins - 1)];
}

std::span<const Guess> Guesser::Choose(Predictor predictor, std::span<const float> scores, int most,
                                       absl::FunctionRef<bool(int)> is_absent) {
  predictor_ = predictor;
  most_ = most;
  candidates_.clear();
  for (int expert = 0; expert < std::ssize(scores); ++expert) {
    if (scores[expert] >= kLeastScore && is_absent(expert))
      candidates_.push_back({expert, scores[expert]});
  }
  std::ranges::sort(candidates_, {},
                    [](const Candidate& c) { return std::pair(-c.score, c.expert); });
  candidates_.resize(std::min<size_t>(candidates_.size(), most));

  guesses_.clear();
  const double stall = stall_seconds_ / std::max(misses_, 1.0);
  double gain = 0;
  for (const auto [expert, score] : candidates_) {
    const Bin& bin = BinOf(score);
    const float chance = (bin.chosen + score) / (bin.candidates + 4);
    // A guess that is used would have been read anyway.
    const double worth = chance * stall - (1 - chance) * kCostOverStart * read_seconds_;
    if (chance < kLeastChance || worth <= 0 ||
        static_cast<double>(guesses_.size() + 1) > record().width)
      continue;
    guesses_.push_back({expert, chance});
    gain += worth;
  }
  record().gain_seconds += (gain - record().gain_seconds) / 32;
  return guesses_;
}

void Guesser::Resolve(std::span<const int32_t> chosen, bool same_layer) {
  for (const auto [expert, score] : candidates_) {
    Bin& bin = BinOf(score);
    const bool right = same_layer && std::ranges::find(chosen, expert) != chosen.end();
    bin = {bin.candidates * (1 - 1 / kBinMemory) + 1,
           bin.chosen * (1 - 1 / kBinMemory) + (right ? 1.0F : 0.0F)};
  }
  candidates_.clear();
}

void Guesser::Learn(const Round& round) {
  // Counting the wait that guesses cause would call for more guesses.
  if (round.misses > 0 && !round.guesses_were_late) {
    stall_seconds_ += round.stall_seconds - kFading * stall_seconds_;
    misses_ += static_cast<double>(round.misses) - kFading * misses_;
  }
  // A late guess was in the way of a demand. A saturated drive is tried in one round of 32.
  double& width = record().width;
  if (round.guesses_were_late) {
    width = static_cast<double>(guesses_.size()) * 0.75 - 0.7;
  } else if (static_cast<double>(guesses_.size() + 1) > width) {
    width = std::min<double>(width + (width < 1 ? 1.0 / 32 : width / 8), std::max(most_, 2));
  }
  guesses_.clear();
}

void Guesser::LearnReadCost(double seconds, int64_t reads) {
  if (reads > 0) Follow(read_seconds_, seconds / static_cast<double>(reads));
}

void Guesser::LearnRouterCost(double seconds) { Follow(router_seconds_, seconds); }

bool Guesser::WantsRouter() {
  const auto gain = [&](Predictor of) { return records_[static_cast<size_t>(of)].gain_seconds; };
  const bool pays = gain(Predictor::kRouter) - router_seconds_ > gain(Predictor::kHistory);
  ++router_requests_;
  return router_requests_ < kRouterTrials || pays != (router_requests_ % kRouterRetry == 0);
}

}  // namespace tierline
