// The product for codecs that store each row as a run of blocks. Each 128-bit block of a vector
// holds 16 columns of its own row, and a group of weights is decoded once for all tokens.
//
// A decoder reads one block of kBlocks rows, and provides:
//   kBlockBytes, kScaleBytes   of a block in part 0 and in part 1
//   kGroups, kVectors          groups in a block; 16-column vectors in a group
//   kMaxCode, kZero, kHasMin   a weight is (code - kZero) * scale - min
//   Get<group>()               returns a Group<kVectors>
//   kIndexWords, Stage         if it looks codes up: Stage(Rows, uint32_t*) writes `indices`
#pragma once

#include "kernels/codec.h"
#include "kernels/cpu/look_up.h"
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
  static constexpr int kIndexWords = 0;

  Rows codes;
  Rows scales;
  const uint32_t* indices = nullptr;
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
  auto* groups = reinterpret_cast<GroupInput<kVectors>*>(input);
  QuantiseGroups<kVectors, false>(
      x, cols, [&](const auto& quantised, int64_t first, int count) TIERLINE_LAMBDA {
        const Ints extra =
            kHasMin ? hn::BitCast(kI32, hn::ConvertTo(kFloat, quantised.sums) * quantised.scales)
                    : quantised.sums * hn::Set(kI32, -kZero);
        for (int block = 0; block < count; ++block) {
          GroupInput<kVectors>& group = groups[first + block];
          Unrolled<kVectors>([&](int v) TIERLINE_LAMBDA {
            CopyBlock(quantised.values[v], block, &group.values[v]);
          });
          CopyBlock(quantised.scales, block, &group.scales);
          CopyBlock(extra, block, &group.extra);
        }
      });
}

template <class Decoder, size_t kSets, int kVectors>
TIERLINE_INLINE void AddGroups(const std::array<Group<kVectors>, kSets>& groups,
                               const GroupInput<kVectors>& input, Floats* sums) {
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

// Multiplies kSets * kBlocks rows, `spacing` apart.
template <class Decoder, int kMaxTokens, int kSets>
TIERLINE_INLINE void MultiplyRowSets(const Matrix& matrix, const Work& work, int64_t row,
                                     int64_t spacing) {
  static_assert(kSets == 1 || Decoder::kIndexWords == 0);
  using Input = GroupInput<Decoder::kVectors>;
  const int tokens = work.tokens;
  const uint8_t* const* inputs = work.inputs;
  const int64_t blocks = matrix.shape.cols / (int64_t{16} * Decoder::kVectors * Decoder::kGroups);
  const auto rows_of = [&](int part, int64_t bytes) TIERLINE_LAMBDA {
    const uint8_t* first = matrix.parts[part] + (row - matrix.first_row) * blocks * bytes;
    return [first, bytes, stride = spacing * blocks * bytes](int64_t set, int64_t b)
               TIERLINE_LAMBDA { return Rows{first + set * kBlocks * stride + b * bytes, stride}; };
  };
  const auto codes = rows_of(0, Decoder::kBlockBytes);
  const auto scales = rows_of(1, Decoder::kScaleBytes);

  IndexPipeline<Decoder> pipeline;
  std::array<std::array<Floats, kSets>, kMaxTokens> sums;
  ForTokens<kMaxTokens>(tokens, [&](int token) TIERLINE_LAMBDA { sums[token] = Zeros<kSets>(); });
  for (int64_t b = 0; b < blocks; ++b) {
    const uint32_t* indices =
        pipeline.Advance(b, blocks, [&](int64_t next) TIERLINE_LAMBDA { return codes(0, next); });
    // For one token, nothing is gained by having more than one set in registers.
    constexpr int kTogether = kMaxTokens == 1 ? 1 : kSets;
    Unrolled<kSets / kTogether>([&](auto first_set) TIERLINE_LAMBDA {
      const auto decoders = MakeArray<kTogether>([&](int set) TIERLINE_LAMBDA {
        return Decoder{{codes(first_set + set, b), scales(first_set + set, b), indices}};
      });
      Unrolled<Decoder::kGroups>([&](auto g) TIERLINE_LAMBDA {
        // A batch reads its weights too slowly for the hardware to take them for streams. The next
        // rows follow these in memory, and each group fetches its share of them.
        constexpr int kShare = kSets * kBlocks * Decoder::kBlockBytes / Decoder::kGroups;
        Unrolled<kMaxTokens == 1 ? 0 : CeilDiv(kShare, 64)>([&](int line) TIERLINE_LAMBDA {
          Prefetch(codes(0, 0).first,
                   (blocks + b) * kSets * kBlocks * Decoder::kBlockBytes + g * kShare + 64 * line);
        });
        const auto groups = MakeArray<kTogether>(
            [&](int set) TIERLINE_LAMBDA { return decoders[set].template Get<g>(); });
        ForTokens<kMaxTokens>(tokens, [&](int token) TIERLINE_LAMBDA {
          const Input& input =
              reinterpret_cast<const Input*>(inputs[token])[b * Decoder::kGroups + g];
          if (kMaxTokens > 1) Prefetch(&input, kInputPrefetchBytes);
          AddGroups<Decoder>(groups, input, &sums[token][first_set]);
        });
      });
    });
  }
  ForTokens<kMaxTokens>(tokens, [&](int token) TIERLINE_LAMBDA {
    Unrolled<kSets>([&](int64_t set) TIERLINE_LAMBDA {
      const Floats totals = SumInBlocks(sums[token][set]);
      Unrolled<kBlocks>([&](int block) TIERLINE_LAMBDA {
        CopyBlock<4>(totals, block, work.outputs[token] + row + (set * kBlocks + block) * spacing);
      });
    });
  });
}

// Does that for as many whole sets as lie from `row` on, and returns the first row that is left.
// One token reads distant streams. A batch takes neighbours, whose outputs share cache lines.
template <class Decoder, int kMaxTokens, int kSets>
[[gnu::noinline]] int64_t MultiplySets(const Matrix& matrix, const Work& work, int64_t row) {
  constexpr int64_t kRows = kSets * kBlocks;
  const int64_t count = (work.row_end - row) / kRows;
  for (int64_t i = 0; i < count; ++i) {
    MultiplyRowSets<Decoder, kMaxTokens, kSets>(
        matrix, work, row + (kMaxTokens == 1 ? i : i * kRows), kMaxTokens == 1 ? count : 1);
  }
  return row + count * kRows;
}

template <class Decoder>
[[gnu::noinline]] void MultiplyLeftOver(const Matrix& matrix, const Work& work, int64_t row,
                                        int64_t spacing) {
  MultiplyRowSets<Decoder, kMaxKernelTokens, 1>(matrix, work, row, spacing);
}

template <class Decoder>
void MultiplyRows(const Matrix& matrix, const Work& work) {
  constexpr int kSets = Decoder::kIndexWords > 0 ? 1 : kStreams / kBlocks;
  // A batch pays for loading each token's activations, so more rows share that load. Their codes,
  // and what a block of several groups keeps between them, take up to half of the registers.
  constexpr int kMostSets = Decoder::kIndexWords > 0                                            ? 1
                            : Decoder::kVectors == 1 || (kBlocks == 4 && Decoder::kGroups == 1) ? 4
                                                                                                : 2;
  constexpr int kBatchSets = std::min((kBlocks == 4 ? 16 : 8) / Decoder::kVectors, kMostSets);
  int64_t row = work.tokens == 1 ? MultiplySets<Decoder, 1, kSets>(matrix, work, work.row_begin)
                                 : MultiplySets<Decoder, kMaxKernelTokens, kBatchSets>(
                                       matrix, work, work.row_begin);
  for (; row + kBlocks <= work.row_end; row += kBlocks)
    MultiplyLeftOver<Decoder>(matrix, work, row, 1);
  for (; row < work.row_end; ++row) MultiplyLeftOver<Decoder>(matrix, work, row, 0);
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
