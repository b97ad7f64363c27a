// Generated routing with the locality that has been published for Qwen3.8-Flash-Next.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/trace.h"
#include "kernels/random.h"

namespace tierline {

// Each choice either repeats an expert that the layer used some tokens ago, with a power law on
// how many, or draws from a fixed popularity. docs/performance.md has the fit. Layers are
// independent, so nothing in one layer's routing gives away another's.
class RoutingGenerator {
 public:
  RoutingGenerator(int experts, int top_k, uint64_t seed);

  // The layer's distinct experts for its next token. Valid until the next call.
  std::span<const uint16_t> Next();

 private:
  size_t Draw(const std::vector<float>& cumulative);

  int top_k_;
  Random random_;
  std::vector<uint16_t> by_popularity_;
  std::vector<float> popularity_;  // Cumulative, as is lags_.
  std::vector<float> lags_;
  std::vector<uint16_t> history_;  // A ring of tokens.
  int64_t tokens_ = 0;
};

// One sequence's routing, recorded or generated.
class Routing {
 public:
  // `counts` are the experts of each layer. `trace` may be null, and must outlive the result.
  static absl::StatusOr<Routing> Make(std::span<const int> counts, int top_k, const Trace* trace,
                                      int64_t first_token, Random& seeds);

  int top_k() const { return top_k_; }
  // Each layer is asked for one position after another.
  std::span<const uint16_t> ExpertsAt(int64_t position, int layer) {
    return trace_ != nullptr ? trace_->Chosen(first_token_ + position, layer)
                             : generators_[layer].Next();
  }

 private:
  Routing(int top_k, const Trace* trace, int64_t first_token)
      : top_k_(top_k), trace_(trace), first_token_(first_token) {}

  int top_k_;
  const Trace* trace_;
  int64_t first_token_;
  std::vector<RoutingGenerator> generators_;
};

// A trace is never looped, which would flatter the cache.
absl::Status CheckTraceHas(const Trace& trace, int64_t tokens);

Trace GenerateTrace(int64_t tokens, int layers, int experts, int top_k);

}  // namespace tierline
