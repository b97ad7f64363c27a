#include "placement/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tierline {
namespace {

constexpr double kRepeatChance = 0.9204;
constexpr int kLongestLag = 1024;
constexpr double kLagExponent = 1.0326;
constexpr double kLagOffset = 0.2478;
constexpr double kPopularityExponent = 1.5241;
constexpr double kPopularityOffset = 0.121;  // As a share of the experts.

std::vector<float> CumulativePowerLaw(int size, double offset, double exponent) {
  std::vector<float> cumulative(size);
  double sum = 0;
  for (int i = 0; i < size; ++i)
    cumulative[i] = static_cast<float>(sum += std::pow(i + offset, -exponent));
  return cumulative;
}

}  // namespace

RoutingGenerator::RoutingGenerator(int experts, int top_k, uint64_t seed)
    : top_k_(top_k),
      random_(Random(seed).Next()),
      by_popularity_(experts),
      popularity_(CumulativePowerLaw(experts, kPopularityOffset * experts, kPopularityExponent)),
      lags_(CumulativePowerLaw(kLongestLag, kLagOffset, kLagExponent)),
      history_(size_t{kLongestLag + 1} * top_k) {
  std::iota(by_popularity_.begin(), by_popularity_.end(), 0);
  random_.Shuffle(std::span(by_popularity_));
  // Early tokens have no past to repeat, and so are not typical.
  for (int i = 0; i < kLongestLag; ++i) Next();
}

std::span<const uint16_t> RoutingGenerator::Next() {
  const auto token = [&](int64_t number) {
    return std::span(history_).subspan(number % (kLongestLag + 1) * top_k_, top_k_);
  };
  const std::span<uint16_t> chosen = token(tokens_);
  for (auto next = chosen.begin(); next != chosen.end();) {
    const int64_t past =
        random_.Uniform() < kRepeatChance ? tokens_ - 1 - static_cast<int64_t>(Draw(lags_)) : -1;
    *next = past >= 0 ? token(past)[random_.Below(top_k_)] : by_popularity_[Draw(popularity_)];
    if (std::find(chosen.begin(), next, *next) == next) ++next;
  }
  ++tokens_;
  return chosen;
}

absl::StatusOr<Routing> Routing::Make(std::span<const int> counts, int top_k, const Trace* trace,
                                      int64_t first_token, Random& seeds) {
  if (trace != nullptr) {
    const int fewest = counts.empty() ? 0 : std::ranges::min(counts);
    if (trace->layers != std::ssize(counts) || trace->experts > fewest) {
      return BadArgument(
          "the trace has %d layers of %d experts, and the model %d of %d; "
          "'tierline synth mach2 --like-trace TRACE -o FILE' makes one that fits",
          trace->layers, trace->experts, counts.size(), fewest);
    }
    return Routing(trace->top_k, trace, first_token);
  }
  if (!counts.empty() && top_k == 0) {
    return BadFile(
        "the model does not say how many experts a token uses; add its config.json, or give "
        "--trace");
  }
  Routing routing(top_k, nullptr, 0);
  for (const int count : counts) routing.generators_.emplace_back(count, top_k, seeds.Next());
  return routing;
}

absl::Status CheckTraceHas(const Trace& trace, int64_t tokens) {
  if (tokens <= trace.tokens) return absl::OkStatus();
  return BadArgument("the trace has %d tokens, fewer than the %d asked for", trace.tokens, tokens);
}

Trace GenerateTrace(int64_t tokens, int layers, int experts, int top_k) {
  Trace trace{tokens, layers, experts, top_k};
  trace.chosen.resize(tokens * layers * top_k);
  for (int layer = 0; layer < layers; ++layer) {
    RoutingGenerator generator(experts, top_k, layer);
    for (int64_t token = 0; token < tokens; ++token)
      std::ranges::copy(generator.Next(), &trace.chosen[(token * layers + layer) * top_k]);
  }
  return trace;
}

size_t RoutingGenerator::Draw(const std::vector<float>& cumulative) {
  return std::ranges::lower_bound(cumulative, random_.Uniform() * cumulative.back()) -
         cumulative.begin();
}

}  // namespace tierline
