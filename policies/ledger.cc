#include "policies/ledger.h"

#include <utility>

namespace tierline {

Ledger::Ledger(int64_t capacity, std::unique_ptr<EvictionPolicy> policy)
    : capacity_(capacity), policy_(std::move(policy)), space_(capacity) {}

std::optional<Slot> Ledger::Find(const UnitKey& unit) const {
  const auto found = slots_.find(unit);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Slot> Ledger::Admit(const UnitKey& unit, int64_t bytes,
                                  absl::FunctionRef<bool(Slot)> may_evict) {
  if (pinned_bytes_ + bytes > capacity_) return std::nullopt;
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
  free_slots_.pop_back();
  slots_.emplace(unit, slot);
  used_bytes_ += bytes;
  pinned_bytes_ += bytes;
  policy_->Admitted(slot, unit, bytes);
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
  space_.Free(entries_[slot].range);
  used_bytes_ -= entries_[slot].range.bytes;
  policy_->Removed(slot);
  free_slots_.push_back(slot);
}

}  // namespace tierline
