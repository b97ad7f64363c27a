// Which unit holds which range of a pool. The capacity is hard: when pins leave no room,
// admission fails. Only Admit and Resize allocate, and the ledger stays sound if they throw.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "policies/eviction.h"
#include "policies/range_allocator.h"

namespace tierline {

class Ledger {
 public:
  // A generous bound on the bookkeeping for one unit, here and in the cache above.
  static constexpr int64_t kBytesPerUnit = 768;

  Ledger(int64_t capacity, std::unique_ptr<EvictionPolicy> policy);

  std::optional<Slot> Find(const UnitKey& unit) const;
  // Places a unit that is absent, evicting as needed, and returns it with one pin.
  std::optional<Slot> Admit(const UnitKey& unit, int64_t bytes) {
    return Admit(unit, bytes, [](Slot) { return true; });
  }
  // Gives up at the first victim that `may_evict` spares.
  std::optional<Slot> Admit(const UnitKey& unit, int64_t bytes,
                            absl::FunctionRef<bool(Slot)> may_evict);
  // Counts as a use.
  void Pin(Slot slot);
  void Unpin(Slot slot);
  // The unit is no longer found, and its room is freed with its last pin. The slot must be pinned.
  void Forget(Slot slot);
  // As far as pins allow.
  void EvictDownTo(int64_t bytes);
  // Units past the new capacity go, pinned ones with their last pin. Room beyond the first capacity
  // is other memory, so no unit lies across the two.
  void Resize(int64_t capacity);
  bool HoldsPastCapacity() const { return past_capacity_ > 0; }

  EvictionPolicy& policy() { return *policy_; }

  Range RangeOf(Slot slot) const { return entries_[slot].range; }
  int64_t capacity() const { return capacity_; }
  size_t slots() const { return entries_.size(); }  // Admit returns at most this.
  int64_t used_bytes() const { return used_bytes_; }
  int64_t free_bytes() const { return capacity_ - used_bytes_; }
  int64_t pinned_bytes() const { return pinned_bytes_; }

  // Called with each unit that is evicted.
  std::function<void(const UnitKey&)> on_eviction;

 private:
  struct Entry {
    UnitKey unit{};
    Range range;
    int pins = 0;
    bool forgotten = false;
  };

  std::optional<Slot> Victim();
  // A unit of the newcomer's own size leaves no sliver behind, so it goes out of turn if it is in
  // the policy's least valuable quarter. That cuts the waste among Mach-2 experts from 6% to 2%.
  std::optional<Slot> VictimOfSize(int64_t bytes);
  void Evict(Slot slot);
  void Remove(Slot slot);

  int64_t capacity_;
  int64_t first_capacity_;
  int64_t past_capacity_ = 0;  // Units.
  std::unique_ptr<EvictionPolicy> policy_;
  RangeAllocator space_;
  std::vector<Entry> entries_;  // By slot.
  std::vector<Slot> free_slots_;
  absl::flat_hash_map<UnitKey, Slot> slots_;
  int64_t used_bytes_ = 0;
  int64_t pinned_bytes_ = 0;
};

}  // namespace tierline
