#include "policies/ledger.h"

#include <numeric>

namespace tierline {

Ledger::Ledger(int64_t capacity, std::unique_ptr<EvictionPolicy> policy)
    : capacity_(capacity), policy_(std::move(policy)), space_(capacity) {}

std::optional<Slot> Ledger::Find(const UnitKey& unit) const {
  const auto found = slots_.find(unit);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Slot> Ledger::Admit(const UnitKey& unit, std::span<const int64_t> piece_bytes) {
  Entry entry{
      .unit = unit, .bytes = std::reduce(piece_bytes.begin(), piece_bytes.end()), .pins = 1};
  if (pinned_bytes_ + entry.bytes > capacity_) return std::nullopt;
  while (entry.pieces.size() < piece_bytes.size()) {
    if (const auto range = space_.Allocate(piece_bytes[entry.pieces.size()])) {
      entry.pieces.push_back(*range);
      continue;
    }
    // The pieces placed so far could themselves split the room that the rest need.
    for (const Range& piece : entry.pieces) space_.Free(piece);
    entry.pieces.clear();
    if (!EvictOne()) return std::nullopt;
  }

  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<Slot>(entries_.size()));
    entries_.emplace_back();
  }
  const Slot slot = free_slots_.back();
  free_slots_.pop_back();
  slots_.emplace(unit, slot);
  used_bytes_ += entry.bytes;
  pinned_bytes_ += entry.bytes;
  policy_->Admitted(slot, unit, entry.bytes);
  entries_[slot] = std::move(entry);
  return slot;
}

void Ledger::Pin(Slot slot) {
  Entry& entry = entries_[slot];
  if (entry.pins++ == 0) pinned_bytes_ += entry.bytes;
  policy_->Used(slot);
}

void Ledger::Unpin(Slot slot) {
  Entry& entry = entries_[slot];
  if (--entry.pins > 0) return;
  pinned_bytes_ -= entry.bytes;
  if (entry.forgotten) Remove(slot);
}

void Ledger::Forget(Slot slot) {
  if (!std::exchange(entries_[slot].forgotten, true)) slots_.erase(entries_[slot].unit);
}

void Ledger::EvictAllUnpinned() {
  while (EvictOne()) {
  }
}

bool Ledger::EvictOne() {
  const auto victim = policy_->Victim([this](Slot slot) { return entries_[slot].pins == 0; });
  if (!victim) return false;
  if (on_eviction) on_eviction(entries_[*victim].unit);
  Forget(*victim);
  Remove(*victim);
  return true;
}

void Ledger::Remove(Slot slot) {
  for (const Range& piece : entries_[slot].pieces) space_.Free(piece);
  used_bytes_ -= entries_[slot].bytes;
  policy_->Removed(slot);
  free_slots_.push_back(slot);
}

}  // namespace tierline
