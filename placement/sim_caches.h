// The expert caches of a plan, with their ledgers and policies, and no memory behind them.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>

#include "placement/cost.h"
#include "placement/plan.h"
#include "policies/forecast_eviction.h"
#include "policies/ledger.h"
#include "policies/split.h"

namespace tierline {

// They count experts, each once for a chunk of tokens.
struct ExpertCounters {
  void Add(const ExpertCounters& other);
  // For the counts of one chunk.
  ExpertWork AsWork(ExpertWork alike) const;

  int64_t choices = 0;  // By each token.
  int64_t uses = 0;
  int64_t vram_hits = 0;
  int64_t uploads = 0;
  int64_t misses = 0;  // Of RAM, as are the evictions.
  int64_t evictions = 0;
  int64_t read_bytes = 0;
  int64_t upload_bytes = 0;
};

class SimCaches {
 public:
  // Both must outlive it.
  SimCaches(const Footprints& footprints, const Plan& plan);

  // One call of a layer. `rates` matter only where the CPU and a GPU share its misses.
  void Run(int layer, std::span<const int32_t> ids, int64_t tokens, const SplitRates& rates,
           absl::FunctionRef<void(const ExpertCounters&)> on_chunk);

  int64_t ram_bytes() const { return ram_.ledger.used_bytes(); }
  int64_t vram_bytes() const;

 private:
  struct Cache {
    Cache(int64_t bytes, const ExpertCounts& counts, int window);

    ForecastEviction* eviction;  // The ledger's.
    Ledger ledger;
  };

  // Each takes `experts_`, and the first leaves there what VRAM missed.
  void ThroughVram(int layer, std::span<const int32_t> ids, int64_t tokens, bool keeps,
                   const SplitRates& rates, ExpertCounters& counters);
  void ThroughRam(int layer, ExpertCounters& counters);
  void CountExperts(std::span<const int32_t> ids);

  const Footprints& footprints_;
  const Plan& plan_;
  Cache ram_;
  std::vector<std::unique_ptr<Cache>> gpus_;
  int64_t evictions_ = 0;
  std::vector<std::pair<int32_t, int>> experts_;  // With their tokens, in order.
  std::vector<int32_t> ids_;
  std::vector<std::optional<Slot>> slots_;
};

}  // namespace tierline
