#include "kernels/cpu/simd.h"
#include "kernels/plain/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

// As many sums as fit beside their operands, in 16 registers or in 32.
constexpr int kTokensAtOnce = kBytes == 32 ? 3 : 5;

template <class Stored>
TIERLINE_INLINE Floats LoadValues(const uint8_t* bytes) {
  if constexpr (std::is_same_v<Stored, float>) {
    return LoadBytesAs(kFloat, bytes);
  } else {
    return LoadWidened<Stored>(kFloat, bytes);
  }
}

// The last `count` values of a row, then zeros.
template <class Stored>
Floats LoadTail(const uint8_t* bytes, int64_t count) {
  std::array<uint8_t, kBytes> padded{};
  std::memcpy(padded.data(), bytes, count * sizeof(Stored));
  return LoadValues<Stored>(padded.data());
}

template <class Stored, int kRows, int kTokens>
void MultiplyPatch(const Matrix& matrix, const Work& work, int64_t row, int64_t spacing,
                   int token) {
  constexpr int64_t kSize = sizeof(Stored);
  const int64_t cols = matrix.shape.cols;
  const uint8_t* weights = matrix.parts[0] + (row - matrix.first_row) * cols * kSize;

  std::array<std::array<Floats, kTokens>, kRows> sums;
  Unrolled<kRows * kTokens>(
      [&](int i) TIERLINE_LAMBDA { sums[i / kTokens][i % kTokens] = hn::Zero(kFloat); });
  const auto add = [&](int64_t col, auto load_input, auto load_weights) TIERLINE_LAMBDA {
    std::array<Floats, kTokens> x;
    Unrolled<kTokens>([&](int t)
                          TIERLINE_LAMBDA { x[t] = load_input(work.inputs[token + t] + 4 * col); });
    Unrolled<kRows>([&](int r) TIERLINE_LAMBDA {
      const Floats w = load_weights(weights + (r * spacing * cols + col) * kSize);
      Unrolled<kTokens>([&](int t)
                            TIERLINE_LAMBDA { sums[r][t] = hn::MulAdd(w, x[t], sums[r][t]); });
    });
  };
  int64_t col = 0;
  for (; col + kLanes <= cols; col += kLanes) {
    if (kTokens > 1 && token == 0) {
      // A batch reads in bursts, which the hardware does not take for streams.
      Unrolled<kRows>(
          [&](int r) TIERLINE_LAMBDA { Prefetch(weights, ((r + kRows) * cols + col) * kSize); });
    }
    add(
        col, [](const uint8_t* at) TIERLINE_LAMBDA { return LoadValues<float>(at); },
        [](const uint8_t* at) TIERLINE_LAMBDA { return LoadValues<Stored>(at); });
  }
  if (col < cols) {
    add(
        col, [&](const uint8_t* at) TIERLINE_LAMBDA { return LoadTail<float>(at, cols - col); },
        [&](const uint8_t* at) TIERLINE_LAMBDA { return LoadTail<Stored>(at, cols - col); });
  }
  Unrolled<kRows * kTokens>([&](int i) TIERLINE_LAMBDA {
    work.outputs[token + i % kTokens][row + i / kTokens * spacing] =
        hn::GetLane(hn::SumOfLanes(kFloat, sums[i / kTokens][i % kTokens]));
  });
}

template <class Stored, int kRows>
void MultiplyRows(const Matrix& matrix, const Work& work, int64_t row, int64_t spacing) {
  static constexpr auto kPatches = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{MultiplyPatch<Stored, kRows, kIndex + 1>...};
  }(std::make_integer_sequence<int, kRows == 1 ? 1 : kTokensAtOnce>());
  // Patches of nearly equal size, since a small one takes as long to load as a large one.
  for (int64_t left = CeilDiv(work.tokens, kPatches.size()), token = 0; left > 0; --left) {
    const int64_t count = (work.tokens - token) / left;
    kPatches[count - 1](matrix, work, row, spacing,
                        static_cast<int>(std::exchange(token, token + count)));
  }
}

template <class Stored>
void Multiply(const Matrix& matrix, const Work& work) {
  // One token reads distant streams. A batch takes neighbours, whose outputs share cache lines.
  const int64_t count = (work.row_end - work.row_begin) / kStreams;
  const bool batch = work.tokens > 1;
  for (int64_t i = 0; i < count; ++i)
    MultiplyRows<Stored, kStreams>(matrix, work, work.row_begin + (batch ? i * kStreams : i),
                                   batch ? 1 : count);
  for (int64_t row = work.row_begin + kStreams * count; row < work.row_end; ++row) {
    MultiplyRows<Stored, 1>(matrix, work, row, 0);
  }
}

}  // namespace

constexpr CpuKernel kF32Kernel{.multiply = Multiply<float>};
constexpr CpuKernel kF16Kernel{.multiply = Multiply<hwy::float16_t>};
constexpr CpuKernel kBf16Kernel{.multiply = Multiply<hwy::bfloat16_t>};

}  // namespace tierline::TIERLINE_ISA
