#include "runtime/gpu/vram_cache.h"

namespace tierline {
namespace {

constexpr int kLayerOfBorrowed = -1;

}  // namespace

VramCache::VramCache(Arena pool, const ExpertCounts& counts, ClassCounters& counters,
                     FreedRange on_freed)
    : pool_(std::move(pool)),
      eviction_(new ForecastEviction(counts, ForecastEviction::kShortWindow)),
      ledger_(pool_.size(), std::unique_ptr<EvictionPolicy>(eviction_)) {
  ledger_.on_eviction = [this, &counters, on_freed = std::move(on_freed)](const UnitKey& unit) {
    if (unit.layer != kLayerOfBorrowed) ++counters.vram_evictions;
    const Range range = ledger_.RangeOf(*ledger_.Find(unit));
    if (on_freed) on_freed(pool_.data() + range.offset, range.bytes);
  };
}

std::vector<uint8_t*> VramCache::Borrow(int64_t count, int64_t bytes_each) {
  std::vector<uint8_t*> ranges;
  while (std::ssize(ranges) < count) {
    const auto key = UnitKey::Expert(kLayerOfBorrowed, static_cast<int>(ranges.size()));
    uint8_t* range = Find(key);
    if (ranges.emplace_back(range != nullptr ? range : Admit(key, bytes_each, true)) == nullptr) {
      // Only the borrowed ranges themselves were in the way, by splitting the room.
      ranges.clear();
      Clear();
    }
  }
  return ranges;
}

uint8_t* VramCache::Find(const UnitKey& expert) {
  const auto slot = ledger_.Find(expert);
  if (slot) ledger_.Pin(*slot);
  return Hold(slot);
}

uint8_t* VramCache::Admit(const UnitKey& expert, int64_t bytes, bool may_evict) {
  return Hold(ledger_.Admit(expert, bytes, [&](Slot) { return may_evict; }));
}

uint8_t* VramCache::Hold(std::optional<Slot> slot) {
  return slot ? pool_.data() + ledger_.RangeOf(pinned_.emplace_back(*slot)).offset : nullptr;
}

void VramCache::Forget(const UnitKey& expert) {
  if (const auto slot = ledger_.Find(expert)) ledger_.Forget(*slot);
}

void VramCache::UnpinAll() {
  for (const Slot slot : pinned_) ledger_.Unpin(slot);
  pinned_.clear();
}

void VramCache::Clear() {
  UnpinAll();
  ledger_.EvictDownTo(0);
}

}  // namespace tierline
