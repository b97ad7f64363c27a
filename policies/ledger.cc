#include "policies/ledger.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <utility>

#include "io/reserve.h"

namespace tierline {

Ledger::Ledger(int64_t capacity, std::unique_ptr<EvictionPolicy> policy)
    : capacity_(capacity),
      first_capacity_(capacity),
      policy_(std::move(policy)),
      space_(capacity, capacity) {}

std::optional<Slot> Ledger::Find(const UnitKey& unit) const {
  const auto found = slots_.find(unit);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Slot> Ledger::Admit(const UnitKey& unit, int64_t bytes,
                                  absl::FunctionRef<bool(Slot)> may_evict) {
  if (pinned_bytes_ + bytes > capacity_) return std::nullopt;
  ReserveEntries(slots_, slots_.size() + 1);
  Reserve(entries_, entries_.size() + 1);
  Reserve(free_slots_, entries_.size() + 1);
  std::optional<Range> range;
  while (!(range = space_.Allocate(bytes))) {
    auto victim = VictimOfSize(bytes);
    if (!victim) victim = Victim();
    if (!victim || !may_evict(*victim)) return std::nullopt;
    Evict(*victim);
  }

  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<Slot>(entries_.size()));
    entries_.emplace_back();
  }
  const Slot slot = free_slots_.back();
  absl::Cleanup undo = [&] { space_.Free(*range); };
  policy_->Admitted(slot, unit, bytes);
  std::move(undo).Cancel();
  free_slots_.pop_back();
  slots_.emplace(unit, slot);
  used_bytes_ += bytes;
  pinned_bytes_ += bytes;
  entries_[slot] = {.unit = unit, .range = *range, .pins = 1};
  return slot;
}

void Ledger::Pin(Slot slot) {
  Entry& entry = entries_[slot];
  if (entry.pins++ == 0) pinned_bytes_ += entry.range.bytes;
  policy_->Used(slot);
}

void Ledger::Unpin(Slot slot) {
  Entry& entry = entries_[slot];
  if (--entry.pins > 0) return;
  pinned_bytes_ -= entry.range.bytes;
  entry.forgotten ? Remove(slot) : policy_->Released(slot);
}

void Ledger::Forget(Slot slot) {
  if (!std::exchange(entries_[slot].forgotten, true)) slots_.erase(entries_[slot].unit);
}

void Ledger::EvictDownTo(int64_t bytes) {
  for (std::optional<Slot> victim; used_bytes_ > bytes && (victim = Victim());) Evict(*victim);
}

void Ledger::Resize(int64_t capacity) {
  std::vector<Range> taken;
  for (const Entry& entry : entries_) {
    if (entry.range.bytes > 0) taken.push_back(entry.range);
  }
  std::ranges::sort(taken, {}, &Range::offset);
  space_ = RangeAllocator(capacity, first_capacity_, taken);
  capacity_ = capacity;
  past_capacity_ = 0;
  for (Slot slot = 0; slot < std::ssize(entries_); ++slot) {
    if (entries_[slot].range.end() <= capacity) continue;
    ++past_capacity_;
    entries_[slot].pins > 0 ? Forget(slot) : Evict(slot);
  }
}

std::optional<Slot> Ledger::Victim() {
  return policy_->Victim([this](Slot slot) { return entries_[slot].pins == 0; });
}

std::optional<Slot> Ledger::VictimOfSize(int64_t bytes) {
  return policy_->VictimOfSize(bytes, std::ssize(slots_), [&](Slot slot) {
    return entries_[slot].pins == 0 ? std::optional(entries_[slot].range.bytes) : std::nullopt;
  });
}

void Ledger::Evict(Slot slot) {
  if (on_eviction) on_eviction(entries_[slot].unit);
  Forget(slot);
  Remove(slot);
}

void Ledger::Remove(Slot slot) {
  const Range range = std::exchange(entries_[slot].range, {});
  space_.Free(range);
  used_bytes_ -= range.bytes;
  if (range.end() > capacity_) --past_capacity_;
  policy_->Removed(slot);
  free_slots_.push_back(slot);
}

}  // namespace tierline
