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

  explicit Tournament(int count) {
    do {
      count = (count + kHeat - 1) / kHeat;
      rounds_.emplace_back(std::max(count, 1) * kHeat, kLeast);
    } while (count > 1);
  }

  std::span<const int32_t> all() const { return rounds_[0]; }
  int32_t largest() const { return largest_; }
  // The first of those that have it.
  [[gnu::always_inline]] size_t winner() const {
    size_t index = 0;
    for (size_t round = rounds_.size(); round-- > 0;)
      index = kHeat * index + FirstOfLargest(Heat(round, index));
    return index;
  }

  [[gnu::always_inline]] void Set(size_t index, int32_t key) {
    for (size_t round = 0; round < rounds_.size(); ++round, index /= kHeat) {
      const int32_t before = std::exchange(rounds_[round][index], key);
      const int32_t won = round + 1 < rounds_.size() ? rounds_[round + 1][index / kHeat] : largest_;
      if (key < won && before < won) return;
      if (key < won) key = Largest(Heat(round, index / kHeat));
    }
    largest_ = key;
  }

  template <class Change>
  [[gnu::always_inline]] void ChangeAll(Change change) {
    change(std::span(rounds_[0]));
    for (size_t round = 0; round + 1 < rounds_.size(); ++round) {
      for (size_t heat = 0; heat < rounds_[round].size() / kHeat; ++heat)
        rounds_[round + 1][heat] = Largest(Heat(round, heat));
    }
    largest_ = Largest(Heat(rounds_.size() - 1, 0));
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
  [[gnu::always_inline]] std::span<const int32_t> Heat(size_t round, size_t heat) const {
    return {&rounds_[round][heat * kHeat], kHeat};
  }

  // The keys, then the largest of each kHeat of them, and so on to one heat.
  std::vector<std::vector<int32_t>> rounds_;
  int32_t largest_ = kLeast;
};

}  // namespace tierline
