// Seeded random weights of any codec, for synthetic models, benchmarks and tests.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "kernels/codec.h"

namespace tierline {

// SplitMix64. Unlike the standard distributions it gives the same numbers everywhere, so that a
// seed names one file.
class Random {
 public:
  static constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;

  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t z = state_ += kIncrement;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }
  int64_t Below(int64_t limit) {
    return static_cast<int64_t>(Next() % static_cast<uint64_t>(limit));
  }
  double Uniform() { return static_cast<double>(Next() >> 11) * 0x1p-53; }
  // A bell curve of variance 1, within 3.5 of zero.
  float Bell();
  void Fill(std::span<uint8_t> bytes);

  template <class T>
  void Shuffle(std::span<T> items) {
    for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[Below(i + 1)]);
  }

 private:
  uint64_t state_;
};

// Fills one part of a matrix, or of a band of its rows, so that W x is about as large as x.
void FillRandomPart(const Codec& codec, const Shape& shape, int part, Random& random, uint8_t* out);

// For Codec::settle: overwrites the random number at each multiple of `stride` by one within
// `spread` times `size` of `size`. If `is_signed`, it keeps its random sign.
enum class Number : uint8_t { kFloat, kHalf, kBrainHalf };
struct Settled {
  Number number;
  int64_t stride;
  float size;
  bool is_signed = false;
  float spread = 0.5F;
};
void Settle(std::span<uint8_t> bytes, const Settled& how);

// Codec::settle for blocks with one F16 scale, by which random codes of RMS kCodeRms are
// multiplied.
template <int kBlockBytes, int kCodeRms, int kScaleOffset = 0>
void SettleBlockScales(int /*part*/, float size, std::span<uint8_t> bytes) {
  Settle(bytes.subspan(kScaleOffset), {Number::kHalf, kBlockBytes, size / kCodeRms, true});
}

}  // namespace tierline
