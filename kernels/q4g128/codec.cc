#include "kernels/q4g128/codec.h"

#include <algorithm>
#include <bit>

#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {
namespace {

constexpr std::array<PartSpec, 2> kParts = {{
    {".q4g128_codes", "I8", true, [](const Shape& s) { return s.rows * s.cols / 2; }},
    {".q4g128_scales", "F32", true, [](const Shape& s) { return s.rows * (s.cols / 128) * 4; }},
}};

Shape ShapeOf(std::span<const Dims> parts) { return {parts[0][1], 2 * parts[0][0]}; }

void DecodeRow(const Matrix& matrix, int64_t row, float* out) {
  const uint8_t* codes = RowData(matrix, 0, row);
  const uint8_t* scales = RowData(matrix, 1, row);
  for (int64_t group = 0; group < matrix.shape.cols / 128; ++group, codes += 64) {
    const auto scale = LoadAs<float>(scales, group);
    for (int i = 0; i < 64; ++i) {
      *out++ = static_cast<float>((codes[i] & 15) - 7) * scale;
      *out++ = static_cast<float>((codes[i] >> 4) - 7) * scale;
    }
  }
}

void SettlePart(int part, float size, std::span<uint8_t> bytes) {
  if (part == 1) Settle(bytes, {Number::kFloat, 4, size / 4.6F});
}

}  // namespace

const Codec kQ4G128{.name = "Q4G128",
                    .block_cols = 128,
                    .parts = kParts,
                    .shape_of = ShapeOf,
                    .decode_row = DecodeRow,
                    .kernel = KernelFrom<kQ4G128KernelPerIsa>,
                    .on_gpu = true,
                    .settle = SettlePart};

void EncodeQ4G128(const float* values, int64_t count, uint8_t* codes, float* scales) {
  for (const float* group = values; group < values + count; group += 128) {
    // Magnitudes order as their bits do, and the compiler vectorises only that maximum.
    int32_t largest = 0;
    for (int i = 0; i < 128; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(group[i]) & INT32_MAX);
    const float scale = std::bit_cast<float>(largest) / 7;
    const float divisor = scale > 0 ? scale : 1;
    std::array<uint8_t, 128> levels{};
    for (int i = 0; i < 128; ++i) {
      // Adding this rounds to an integer, which is then the difference in the bits.
      constexpr float kRounder = 0x1.8p23F;
      const int32_t level =
          std::bit_cast<int32_t>(group[i] / divisor + kRounder) - std::bit_cast<int32_t>(kRounder);
      // A subnormal scale is coarse enough to push a quotient past 7.
      levels[i] = static_cast<uint8_t>(std::min(std::max(level, -7), 7) + 7);
    }
    for (int i = 0; i < 128; i += 2)
      *codes++ = static_cast<uint8_t>(levels[i] | levels[i + 1] << 4);
    *scales++ = scale;
  }
}

}  // namespace tierline
