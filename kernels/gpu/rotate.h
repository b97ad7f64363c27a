// The Hadamard rotations in shared memory, with the scalar definition's order of operations.
#pragma once

#include "kernels/gpu/operands.h"

namespace tierline::gpu {

TIERLINE_DEVICE void Butterfly(float& low, float& high) {
  const float sum = low + high;
  high = low - high;
  low = sum;
}

// The stages from `distance` up that fit among kPoints values in registers.
template <int kPoints>
TIERLINE_DEVICE void Butterflies(float* values, int size, int distance) {
  for (int i = Thread(); i < size / kPoints; i += kThreads) {
    float* first = values + (i & -distance) * kPoints + (i & (distance - 1));
    std::array<float, kPoints> points;
#pragma unroll
    for (int k = 0; k < kPoints; ++k) points[k] = first[k * distance];
#pragma unroll
    for (int step = 1; step < kPoints; step *= 2) {
#pragma unroll
      for (int k = 0; k < kPoints; ++k) {
        if ((k & step) == 0) Butterfly(points[k], points[k + step]);
      }
    }
#pragma unroll
    for (int k = 0; k < kPoints; ++k) first[k * distance] = points[k];
  }
  __syncthreads();
}

template <Hadamard kFamily, int kRadix>
TIERLINE_DEVICE void MixRuns(float* values, int size, int run) {
  constexpr auto kNegative = [] {
    std::array<uint32_t, kRadix> rows{};
    for (int i = 0; i < kRadix * kRadix; ++i) {
      if (HadamardSign(kFamily, kRadix, i / kRadix, i % kRadix) < 0)
        rows[i / kRadix] |= 1U << i % kRadix;
    }
    return rows;
  }();
  for (int k = Thread(); k < size / kRadix; k += kThreads) {
    float* first = values + (k & -run) * kRadix + (k & (run - 1));
    std::array<float, kRadix> points;
#pragma unroll
    for (int j = 0; j < kRadix; ++j) points[j] = first[j * run];
#pragma unroll
    for (int i = 0; i < kRadix; ++i) {
      float sum = 0;
#pragma unroll
      for (int j = 0; j < kRadix; ++j) sum += (kNegative[i] >> j & 1) != 0 ? -points[j] : points[j];
      first[i * run] = sum;
    }
  }
  __syncthreads();
}

template <int kRadix>
TIERLINE_DEVICE void MixRuns(Hadamard family, float* values, int size, int run) {
  if (family == Hadamard::kSymmetric)
    return MixRuns<Hadamard::kSymmetric, kRadix>(values, size, run);
  if (family == Hadamard::kSkew) return MixRuns<Hadamard::kSkew, kRadix>(values, size, run);
  MixRuns<Hadamard::kSkewTransposed, kRadix>(values, size, run);
}

// Rotates entries [first, first + size) of a vector, which are at `values`. The whole block calls
// this, with a barrier since its last write; it ends with one.
TIERLINE_DEVICE void Rotate(const Turn& turn, Side side, const uint8_t* scales, int first, int size,
                            float* values) {
  if (turn.family == Hadamard::kNone) return;
  const auto scale = [&](Side when, float factor) {
#pragma unroll 5
    for (int i = Thread(); i < size; i += kThreads) {
      values[i] *= factor;
      if (side == when)
        values[i] *=
            turn.half_scales ? HalfAt(scales, first + i) : LoadAs<float>(scales, first + i);
    }
    __syncthreads();
  };
  if (side == Side::kInput) scale(Side::kInput, 1);
  const int run = turn.block / turn.radix;
  int distance = 1;
  for (; 4 * distance <= run; distance *= 4) Butterflies<4>(values, size, distance);
  if (distance < run) Butterflies<2>(values, size, distance);
  if (turn.radix == 12) MixRuns<12>(turn.family, values, size, run);
  if (turn.radix == 20) MixRuns<20>(turn.family, values, size, run);
  scale(Side::kOutput, turn.norm);
}

}  // namespace tierline::gpu
