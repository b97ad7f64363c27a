// Hands out an arena to one operation, front to back.
#pragma once

#include <cstdint>
#include <utility>

#include "kernels/numbers.h"
#include "runtime/device.h"

namespace tierline {

class Scratch {
 public:
  explicit Scratch(const Arena& arena) : next_(arena.data()), left_(arena.size()) {}

  // What rounding can cost, beyond the bytes asked for, in this many calls of Take.
  static constexpr int64_t Slack(int64_t takes) { return takes * kAlignment; }
  int64_t left() const { return left_; }

  template <class T>
  T* Take(int64_t count) {
    const int64_t bytes = RoundUp(count * int64_t{sizeof(T)}, kAlignment);
    left_ -= bytes;
    return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes));
  }

 private:
  static constexpr int64_t kAlignment = 64;
  uint8_t* next_;
  int64_t left_;
};

}  // namespace tierline
