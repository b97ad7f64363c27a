// The product for codecs that store each row as a run of blocks. Each 128-bit block of a vector
// holds 16 columns of its own row, and a group of weights is decoded once for all tokens.
//
// A decoder reads one block of kBlocks rows, and provides:
//   kBlockBytes, kScaleBytes   of a block in part 0 and in part 1
//   kGroups, kVectors          groups in a block; 16-column vectors in a group
//   kMaxCode, kZero, kHasMin   a weight is (code - kZero) * scale - min
//   Decoder(Rows codes, Rows scales), Group<kVectors> Get<group>()
#pragma once

#include "kernels/codec.h"
#include "kernels/cpu/quantise.h"
#include "kernels/cpu/simd.h"

namespace tierline::TIERLINE_ISA {

template <int kVectors>
struct Group {
  std::array<Bytes, kVectors> codes;
  Floats scale;
  Floats min = hn::Zero(kFloat);
};

// The defaults: one group a block, all in part 0, of signed bytes.
struct RowDecoder {
  static constexpr int kScaleBytes = 0;
  static constexpr int kGroups = 1;
  static constexpr int kMaxCode = kSignedCodes;
  static constexpr int kZero = kSignedBias;
  static constexpr bool kHasMin = false;

  Rows codes;
  Rows scales;
};

// A group's activations. `extra` holds the integers that take kZero off every code or, for a codec
// with a minimum, the activations' sums as floats.
template <int kVectors>
struct GroupInput {
  std::array<std::array<uint8_t, 16>, kVectors> values;
  std::array<float, 4> scales;
  std::array<int32_t, 4> extra;
};

template <int kVectors>
int64_t GroupInputBytes(int64_t cols) {
  return cols / 16 / kVectors * int64_t{sizeof(GroupInput<kVectors>)};
}

template <int kVectors, int kZero, bool kHasMin>
void PrepareGroups(const float* x, int64_t cols, uint8_t* input) {
  auto* group = reinterpret_cast<GroupInput<kVectors>*>(input);
  for (int64_t col = 0; col < cols; col += int64_t{16} * kVectors, ++group) {
    const auto quantised = Quantise<kVectors, false>(x + col);
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(quantised.values[v], kBlockTag, group->values[v].data());
    }
    hn::StoreU(quantised.scales, kFourFloats, group->scales.data());
    const auto totals = hn::ConvertTo(kFourFloats, quantised.sums) * quantised.scales;
    hn::StoreU(
        kHasMin ? hn::BitCast(kFourInts, totals) : quantised.sums * hn::Set(kFourInts, -kZero),
        kFourInts, group->extra.data());
  }
}

template <class Decoder, size_t kSets, int kVectors>
TIERLINE_INLINE void AddGroups(const std::array<Group<kVectors>, kSets>& groups,
                               const GroupInput<kVectors>& input, std::array<Floats, kSets>& sums) {
  std::array<Bytes, kVectors> x;
  Unrolled<kVectors>([&](int v)
                         TIERLINE_LAMBDA { x[v] = hn::LoadDup128(kU8, input.values[v].data()); });
  const Floats scales = hn::LoadDup128(kFloat, input.scales.data());
  const Ints extra = hn::LoadDup128(kI32, input.extra.data());
  Unrolled<kSets>([&](int set) TIERLINE_LAMBDA {
    const Ints dot =
        Dot<Decoder::kMaxCode>(groups[set].codes, x, Decoder::kZero != 0 ? extra : hn::Zero(kI32));
    Floats sum = sums[set];
    if constexpr (Decoder::kHasMin) {
      sum = hn::NegMulAdd(groups[set].min, hn::BitCast(kFloat, extra), sum);
    }
    sums[set] = hn::MulAdd(hn::ConvertTo(kFloat, dot), groups[set].scale * scales, sum);
  });
}

// Adds up the four lanes of each of the first `rows` blocks.
TIERLINE_INLINE void StoreBlockSums(Floats sums, int rows, float* out) {
  sums += hn::Shuffle1032(sums);
  sums += hn::Shuffle2301(sums);
  std::array<float, kLanes> lanes;
  hn::StoreU(sums, kFloat, lanes.data());
  for (int row = 0; row < rows; ++row) out[row] = lanes[size_t{4} * row];
}

// Multiplies kSets * kBlocks rows from `row` or, if kOneRow, that row alone.
template <class Decoder, int kMaxTokens, int kSets, bool kOneRow>
TIERLINE_INLINE void MultiplyRowSets(const Matrix& matrix, const Work& work, int64_t row) {
  constexpr int kVectors = Decoder::kVectors;
  constexpr int kStepBytes = kSets * kBlocks * Decoder::kBlockBytes;
  const int tokens = kMaxTokens == 1 ? 1 : work.tokens;
  const int64_t blocks = matrix.shape.cols / (16 * kVectors * Decoder::kGroups);
  const int64_t first_block = (row - matrix.first_row) * blocks;
  const int64_t stride = kOneRow ? 0 : blocks;
  const uint8_t* start = matrix.parts[0] + first_block * Decoder::kBlockBytes;

  std::array<std::array<Floats, kSets>, kMaxTokens> sums;
  for (int token = 0; token < tokens; ++token) sums[token].fill(hn::Zero(kFloat));
  for (int64_t b = 0; b < blocks; ++b) {
    // The rows after these are fetched in address order, which the memory system serves best.
    for (int line = 0; line < kStepBytes; line += 64) {
      Prefetch(start, (blocks + b) * kStepBytes + line);
    }
    const auto decoders = [&]<int... kSet>(std::integer_sequence<int, kSet...>) TIERLINE_LAMBDA {
      const auto rows = [&](int part, int64_t bytes, int64_t set) TIERLINE_LAMBDA {
        return Rows{matrix.parts[part] + (first_block + b + set * kBlocks * stride) * bytes,
                    stride * bytes};
      };
      return std::array{
          Decoder{{rows(0, Decoder::kBlockBytes, kSet), rows(1, Decoder::kScaleBytes, kSet)}}...};
    }(std::make_integer_sequence<int, kSets>());

    Unrolled<Decoder::kGroups>([&](auto g) TIERLINE_LAMBDA {
      std::array<Group<kVectors>, kSets> groups;
      Unrolled<kSets>([&](int set)
                          TIERLINE_LAMBDA { groups[set] = decoders[set].template Get<g>(); });
      for (int token = 0; token < tokens; ++token) {
        const auto* input = reinterpret_cast<const GroupInput<kVectors>*>(work.inputs[token]);
        AddGroups<Decoder>(groups, input[b * Decoder::kGroups + g], sums[token]);
      }
    });
  }
  for (int token = 0; token < tokens; ++token) {
    Unrolled<kSets>([&](int64_t set) TIERLINE_LAMBDA {
      StoreBlockSums(sums[token][set], kOneRow ? 1 : kBlocks,
                     work.outputs[token] + row + set * kBlocks);
    });
  }
}

template <class Decoder>
void MultiplyRows(const Matrix& matrix, const Work& work) {
  // A batch pays for loading each token's activations, so more rows share that load.
  constexpr int kBatchSets = Decoder::kVectors >= 8 ? 1 : Decoder::kVectors == 1 ? 4 : 2;
  constexpr int64_t kBatchRows = int64_t{kBatchSets} * kBlocks;
  int64_t row = work.row_begin;
  if (work.tokens == 1) {
    for (; row + kBlocks <= work.row_end; row += kBlocks) {
      MultiplyRowSets<Decoder, 1, 1, false>(matrix, work, row);
    }
  } else {
    for (; row + kBatchRows <= work.row_end; row += kBatchRows) {
      MultiplyRowSets<Decoder, kMaxKernelTokens, kBatchSets, false>(matrix, work, row);
    }
  }
  for (; row < work.row_end; ++row) {
    MultiplyRowSets<Decoder, kMaxKernelTokens, 1, true>(matrix, work, row);
  }
}

template <class Decoder>
constexpr CpuKernel RowKernel() {
  static_assert(!Decoder::kHasMin || Decoder::kZero == 0);
  return {GroupInputBytes<Decoder::kVectors>,
          PrepareGroups<Decoder::kVectors, Decoder::kZero, Decoder::kHasMin>,
          MultiplyRows<Decoder>};
}

// An F16 scale, then 16 * kCount signed bytes.
template <int kCount>
struct ScaledBytes : RowDecoder {
  static constexpr int kVectors = kCount;
  static constexpr int kBlockBytes = 2 + 16 * kCount;

  template <int kGroup>
  TIERLINE_INLINE Group<kVectors> Get() const {
    Group<kVectors> group{{}, codes.SpreadHalf(0)};
    Unrolled<kVectors>([&](int v) TIERLINE_LAMBDA { group.codes[v] = codes.Load(2 + 16 * v); });
    return group;
  }
};

}  // namespace tierline::TIERLINE_ISA
