#include "kernels/q4g128/codec.h"

#include <algorithm>
#include <cmath>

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
    float largest = 0;
    for (int i = 0; i < 128; ++i) largest = std::max(largest, std::abs(group[i]));
    const float scale = largest / 7;
    const auto code = [&](int i) {
      // A subnormal scale is coarse enough to push a quotient past 7.
      return scale == 0 ? 7
                        : std::clamp(static_cast<int>(std::nearbyint(group[i] / scale)), -7, 7) + 7;
    };
    for (int i = 0; i < 128; i += 2) *codes++ = static_cast<uint8_t>(code(i) | code(i + 1) << 4);
    *scales++ = scale;
  }
}

}  // namespace tierline
