#include "kernels/rotation.h"

#include <array>
#include <cmath>

#include "kernels/numbers.h"

namespace tierline {
namespace {

void Butterflies(float* values, int64_t size, int64_t run) {
  for (int64_t distance = 1; distance < run; distance *= 2) {
    for (int64_t i = 0; i < size; ++i) {
      if ((i & distance) != 0) continue;
      const float low = values[i];
      values[i] = low + values[i + distance];
      values[i + distance] = low - values[i + distance];
    }
  }
}

void MixRuns(Hadamard family, int radix, int64_t run, float* block) {
  std::array<std::array<float, 20>, 20> signs{};
  for (int i = 0; i < radix; ++i) {
    for (int j = 0; j < radix; ++j) {
      signs[i][j] = static_cast<float>(HadamardSign(family, radix, i, j));
    }
  }
  for (int64_t k = 0; k < run; ++k) {
    std::array<float, 20> mixed{};
    for (int i = 0; i < radix; ++i) {
      for (int j = 0; j < radix; ++j) mixed[i] += signs[i][j] * block[j * run + k];
    }
    for (int i = 0; i < radix; ++i) block[i * run + k] = mixed[i];
  }
}

}  // namespace

void RotateScalar(const Rotation& rotation, Side side, const float* in, int64_t size, float* out) {
  const auto scale = [&](Side when, int64_t i) {
    if (when != side) return 1.0F;
    return rotation.half_scales ? LoadHalf(rotation.scales, i) : LoadAs<float>(rotation.scales, i);
  };
  const int radix = HadamardRadix(rotation.block);
  const int64_t run = rotation.block / radix;
  const auto norm = static_cast<float>(1 / std::sqrt(static_cast<double>(rotation.block)));

  for (int64_t i = 0; i < size; ++i) out[i] = in[i] * scale(Side::kInput, i);
  Butterflies(out, size, run);
  for (int64_t i = 0; radix > 1 && i < size; i += rotation.block) {
    MixRuns(rotation.family, radix, run, out + i);
  }
  for (int64_t i = 0; i < size; ++i) out[i] = out[i] * norm * scale(Side::kOutput, i);
}

}  // namespace tierline
