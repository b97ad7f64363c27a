// Which experts hold which ranges of a GPU's cache. Touches none of its memory.
#pragma once

#include <functional>
#include <vector>

#include "policies/forecast_eviction.h"
#include "policies/ledger.h"
#include "runtime/counters.h"
#include "runtime/device.h"

namespace tierline {

using FreedRange = std::function<void(uint8_t* start, int64_t bytes)>;

// Whatever it returns is pinned until UnpinAll.
class VramCache {
 public:
  // `on_freed` may be empty.
  VramCache(Arena pool, const ExpertCounts& counts, ClassCounters& counters, FreedRange on_freed);

  // Room for experts that pass through without being kept. It is borrowed from the least valuable
  // experts, and is theirs again once it goes unused. Call this first; it then cannot fail.
  std::vector<uint8_t*> Borrow(int64_t count, int64_t bytes_each);
  // Each returns null if it cannot.
  uint8_t* Find(const UnitKey& expert);
  uint8_t* Admit(const UnitKey& expert, int64_t bytes, bool may_evict);

  ForecastEviction& eviction() { return *eviction_; }
  bool Holds(const UnitKey& expert) const { return ledger_.Find(expert).has_value(); }
  int64_t bytes() const { return pool_.size(); }
  int64_t free_bytes() const { return ledger_.free_bytes(); }
  // For an expert that was admitted and never arrived.
  void Forget(const UnitKey& expert);
  void UnpinAll();
  void Clear();

 private:
  uint8_t* Hold(std::optional<Slot> slot);

  Arena pool_;
  ForecastEviction* eviction_;  // The ledger's.
  Ledger ledger_;
  std::vector<Slot> pinned_;
};

}  // namespace tierline
