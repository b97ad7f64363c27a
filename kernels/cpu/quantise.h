// Activations as 8-bit integers, with scales fine enough that an outlier costs only its neighbours.
#pragma once

#include "kernels/cpu/simd.h"

namespace tierline::TIERLINE_ISA {

inline constexpr hn::Full128<float> kFourFloats;
inline constexpr hn::Full128<int32_t> kFourInts;

// 16 * kVectors activations. Lane j of `scales` and `sums` covers lane j of every block.
template <int kVectors>
struct Quantised {
  std::array<Block, kVectors> values;
  hn::Vec128<float> scales;
  hn::Vec128<int32_t> sums;
};

template <int kVectors, bool kOneScale>
TIERLINE_INLINE Quantised<kVectors> Quantise(const float* x) {
  std::array<std::array<hn::Vec128<float>, 4>, kVectors> columns;
  auto largest = hn::Set(kFourFloats, 1e-30F);  // Keeps the reciprocal finite.
  auto total = hn::Zero(kFourFloats);
  for (auto& four : columns) {
    hn::LoadInterleaved4(kFourFloats, x, four[0], four[1], four[2], four[3]);
    x += 16;
    const auto magnitude = [&](int i) TIERLINE_LAMBDA { return hn::Abs(four[i]); };
    const auto first = hn::Max(magnitude(0), magnitude(1));
    largest = hn::Max(largest, hn::Max(first, hn::Max(magnitude(2), magnitude(3))));
    total += (four[0] + four[1]) + (four[2] + four[3]);
  }
  if constexpr (kOneScale) largest = hn::MaxOfLanes(kFourFloats, largest);

  Quantised<kVectors> result;
  // Max can drop a NaN; zero times the total hands it on to the outputs.
  result.scales =
      hn::MulAdd(total, hn::Zero(kFourFloats), largest * hn::Set(kFourFloats, 1.0F / 127));
  result.sums = hn::Zero(kFourInts);
  const auto inverse = hn::Set(kFourFloats, 127.0F) / largest;
  for (int v = 0; v < kVectors; ++v) {
    auto packed = hn::Zero(kFourInts);
    Unrolled<4>([&](auto i) TIERLINE_LAMBDA {
      const auto rounded = hn::NearestInt(columns[v][i] * inverse);
      result.sums += rounded;
      packed |= hn::ShiftLeft<8 * i>(rounded & hn::Set(kFourInts, 0xFF));
    });
    result.values[v] = hn::BitCast(kBlockTag, packed);
  }
  return result;
}

}  // namespace tierline::TIERLINE_ISA
