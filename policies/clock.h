// Slots of equal size, replaced by the clock algorithm. A few bytes a slot, for pools of millions.
#pragma once

#include <cstdint>
#include <vector>

namespace tierline {

class Clock {
 public:
  static constexpr int32_t kNobody = -1;
  static constexpr int64_t kBytesPerSlot = 9;

  explicit Clock(int32_t slots) : owners_(slots, kNobody), used_(slots) {
    for (int32_t slot = slots; slot-- > 0;) free_.push_back(slot);
  }

  int32_t size() const { return static_cast<int32_t>(owners_.size()); }
  int32_t free_slots() const { return static_cast<int32_t>(free_.size()); }
  int32_t OwnerOf(int32_t slot) const { return owners_[slot]; }
  bool WasUsed(int32_t slot) const { return used_[slot]; }

  // A slot must be free.
  int32_t Take(int32_t owner) {
    const int32_t slot = free_.back();
    free_.pop_back();
    owners_[slot] = owner;
    used_[slot] = false;
    return slot;
  }
  void Use(int32_t slot) { used_[slot] = true; }
  void Free(int32_t slot) {
    owners_[slot] = kNobody;
    free_.push_back(slot);
  }

  // The next slot that has not been used since the hand last passed it. None may be free.
  int32_t Victim() {
    do {
      hand_ = (hand_ + 1) % size();
    } while (Spare(hand_));
    return hand_;
  }

 private:
  bool Spare(int32_t slot) {
    const bool used = used_[slot];
    used_[slot] = false;
    return used;
  }

  std::vector<int32_t> owners_;
  std::vector<bool> used_;
  std::vector<int32_t> free_;
  int32_t hand_ = -1;
};

}  // namespace tierline
