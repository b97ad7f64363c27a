#include "placement/trace_sim.h"

#include <absl/container/btree_set.h>

#include "policies/forecast_eviction.h"
#include "policies/ledger.h"

namespace tierline {
namespace {

// Belady's rule: evict what is needed furthest ahead. It reads the trace, so it is only a
// yardstick.
class Optimal final : public EvictionPolicy {
 public:
  explicit Optimal(const Trace& trace) : next_use_(trace.chosen.size()) {
    std::vector<int64_t> later(int64_t{trace.layers} * trace.experts, INT64_MAX);
    for (int64_t use = std::ssize(trace.chosen); use-- > 0;) {
      const int64_t layer = use / trace.top_k % trace.layers;
      next_use_[use] = std::exchange(later[layer * trace.experts + trace.chosen[use]], use);
    }
  }

  void Admitted(Slot slot, const UnitKey& /*unit*/, int64_t /*bytes*/) override {
    if (slot >= std::ssize(keys_)) keys_.resize(slot + 1);
    furthest_first_.emplace(keys_[slot] = -next_use_[use_++], slot);
  }
  void Used(Slot slot) override {
    Removed(slot);
    Admitted(slot, {}, 0);
  }
  void Removed(Slot slot) override { furthest_first_.erase({keys_[slot], slot}); }
  std::optional<Slot> Victim(absl::FunctionRef<bool(Slot)> may_go) override {
    for (const auto& [key, slot] : furthest_first_) {
      if (may_go(slot)) return slot;
    }
    return std::nullopt;
  }

 private:
  std::vector<int64_t> next_use_;
  int64_t use_ = 0;
  std::vector<int64_t> keys_;
  absl::btree_set<std::pair<int64_t, Slot>> furthest_first_;
};

std::unique_ptr<EvictionPolicy> MakePolicy(const Trace& trace, PolicyChoice policy) {
  if (policy == PolicyChoice::kLru) return MakeLru();
  if (policy == PolicyChoice::kOptimal) return std::make_unique<Optimal>(trace);
  ExpertCounts counts;
  for (int layer = 0; layer < trace.layers; ++layer) counts[layer] = trace.experts;
  return std::make_unique<ForecastEviction>(counts, ForecastEviction::kLongWindow);
}

}  // namespace

TraceCounts SimulateTrace(const Trace& trace, double pool, PolicyChoice policy) {
  constexpr int64_t kBytes = 1 << 20;
  // The addition keeps 0.29 of 100 experts from being 28.
  TraceCounts counts{static_cast<int64_t>(pool * trace.layers * trace.experts + 1e-6)};
  Ledger ledger((counts.slots + trace.top_k) * kBytes, MakePolicy(trace, policy));
  std::vector<int32_t> experts;
  for (int64_t token = 0; token < trace.tokens; ++token) {
    const int64_t counted = token >= trace.tokens / 3 ? 1 : 0;
    for (int layer = 0; layer < trace.layers; ++layer) {
      experts.assign(trace.Chosen(token, layer).begin(), trace.Chosen(token, layer).end());
      ledger.policy().Routed(layer, experts, 1);
      for (const int32_t expert : experts) {
        const UnitKey unit = UnitKey::Expert(layer, expert);
        const auto slot = ledger.Find(unit);
        if (slot) ledger.Pin(*slot);
        ledger.Unpin(slot ? *slot : *ledger.Admit(unit, kBytes));
        counts.accesses += counted;
        counts.misses += slot ? 0 : counted;
      }
      ledger.EvictDownTo(counts.slots * kBytes);
    }
  }
  return counts;
}

}  // namespace tierline
