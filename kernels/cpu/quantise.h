// Activations as 8-bit integers, with scales fine enough that an outlier costs only its neighbours.
#pragma once

#include <bit>

#include "kernels/cpu/simd.h"

namespace tierline::TIERLINE_ISA {

// Each block holds one group of 16 * kVectors activations. A lane of `scales` and `sums` covers
// that lane of every vector of `values`.
template <int kVectors>
struct Quantised {
  std::array<Bytes, kVectors> values;
  Floats scales;
  Ints sums;
};

// Lane j of the result's vector i is lane i of four[j], in each block.
TIERLINE_INLINE std::array<Floats, 4> TransposeBlocks(std::array<Floats, 4> four) {
  Unrolled<2>([&](int) TIERLINE_LAMBDA {
    four = {hn::InterleaveLower(kFloat, four[0], four[2]),
            hn::InterleaveUpper(kFloat, four[0], four[2]),
            hn::InterleaveLower(kFloat, four[1], four[3]),
            hn::InterleaveUpper(kFloat, four[1], four[3])};
  });
  return four;
}

template <int kVectors, bool kOneScale>
TIERLINE_INLINE Quantised<kVectors> Quantise(const Rows& groups) {
  std::array<std::array<Floats, 4>, kVectors> columns;
  Floats largest = hn::Set(kFloat, 1e-30F);  // Keeps the reciprocal finite.
  Floats total = hn::Zero(kFloat);
  for (int v = 0; v < kVectors; ++v) {
    const auto& four = columns[v] = TransposeBlocks(MakeArray<4>(
        [&](int i) TIERLINE_LAMBDA { return hn::BitCast(kFloat, groups.Load(64 * v + 16 * i)); }));
    const auto larger = [&](int i) TIERLINE_LAMBDA {
      return hn::Max(hn::Abs(four[i]), hn::Abs(four[i + 1]));
    };
    largest = hn::Max(largest, hn::Max(larger(0), larger(2)));
    total += (four[0] + four[1]) + (four[2] + four[3]);
  }
  if constexpr (kOneScale) {
    largest = hn::Max(largest, hn::Shuffle1032(largest));
    largest = hn::Max(largest, hn::Shuffle2301(largest));
    total = SumInBlocks(total);
  }

  Quantised<kVectors> result;
  // Max can drop a NaN; zero times the total hands it on to the outputs.
  result.scales = hn::MulAdd(total, hn::Zero(kFloat), largest * hn::Set(kFloat, 1.0F / 127));
  // Adding this rounds to an integer, and leaves that plus 128 in the float's lowest byte.
  constexpr float kRounder = 0x1.8p23F + 128;
  constexpr auto kRounderBits = std::bit_cast<uint32_t>(kRounder);
  const Floats inverse = hn::Set(kFloat, 127) / largest;
  Dwords sums = hn::Set(kU32, -kRounderBits * 4 * kVectors);
  for (int v = 0; v < kVectors; ++v) {
    Dwords packed = hn::Set(kU32, -(kRounderBits - 128) * 0x01010101);
    Unrolled<4>([&](auto i) TIERLINE_LAMBDA {
      const Dwords bits =
          hn::BitCast(kU32, hn::MulAdd(columns[v][i], inverse, hn::Set(kFloat, kRounder)));
      sums += bits;
      packed += hn::ShiftLeft<8 * i>(bits);
    });
    result.values[v] = hn::BitCast(kU8, packed) ^ hn::Set(kU8, 0x80);
  }
  result.sums = hn::BitCast(kI32, sums);
  return result;
}

// Calls store(quantised, first group, groups) for all groups of x, up to kBlocks at a time.
template <int kVectors, bool kOneScale, class Store>
TIERLINE_INLINE void QuantiseGroups(const float* x, int64_t cols, Store store) {
  constexpr int64_t kGroupBytes = 64 * kVectors;
  const int64_t groups = cols / 16 / kVectors;
  for (int64_t first = 0; first < groups;) {
    const int count = groups - first >= kBlocks ? kBlocks : 1;
    const Rows source{reinterpret_cast<const uint8_t*>(x) + first * kGroupBytes,
                      count == 1 ? 0 : kGroupBytes};
    store(Quantise<kVectors, kOneScale>(source), first, count);
    first += count;
  }
}

}  // namespace tierline::TIERLINE_ISA
