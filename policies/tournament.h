// The largest of some keys, found again quickly after one of them changes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace tierline {

class Tournament {
 public:
  static constexpr int32_t kLeast = -1;

  explicit Tournament(int count)
      : heats_((count + kHeat - 1) / kHeat, kLeast), keys_(heats_.size() * kHeat, kLeast) {}

  std::span<const int32_t> all() const { return keys_; }
  int32_t largest() const { return largest_; }
  // The first of those that have it.
  size_t winner() const {
    const size_t first = kHeat * FirstOfLargest(heats_);
    return first + FirstOfLargest({&keys_[first], kHeat});
  }

  void Set(size_t index, int32_t key) {
    int32_t& heat = heats_[index / kHeat];
    if (std::exchange(keys_[index], key) < heat || key >= heat) {
      heat = std::max(heat, key);
      largest_ = std::max(largest_, key);
    } else if (std::exchange(heat, OfHeat(index / kHeat)) == largest_) {
      largest_ = Largest(heats_);
    }
  }

  template <class Change>
  [[gnu::always_inline]] void ChangeAll(Change change) {
    change(std::span(keys_));
    for (size_t heat = 0; heat < heats_.size(); ++heat) heats_[heat] = OfHeat(heat);
    largest_ = Largest(heats_);
  }

 private:
  static constexpr int kHeat = 32;

  [[gnu::always_inline]] static int32_t Largest(std::span<const int32_t> keys) {
    int32_t largest = kLeast;
    for (const int32_t key : keys) largest = std::max(largest, key);
    return largest;
  }
  // Without a branch, since none could be foreseen.
  [[gnu::always_inline]] size_t FirstOfLargest(std::span<const int32_t> keys) const {
    int32_t first = INT32_MAX;
    for (int32_t i = 0; i < std::ssize(keys); ++i)
      first = std::min(first, i | (keys[i] == largest_ ? 0 : INT32_MAX));
    return first;
  }
  [[gnu::always_inline]] int32_t OfHeat(size_t heat) const {
    return Largest({&keys_[heat * kHeat], kHeat});
  }

  std::vector<int32_t> heats_;  // The largest of each kHeat keys.
  std::vector<int32_t> keys_;
  int32_t largest_ = kLeast;
};

}  // namespace tierline
