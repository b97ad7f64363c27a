#include "kernels/mach2_head/codec.h"

#include "kernels/mach2_tiles.h"
#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {
namespace {

constexpr std::array<PartSpec, 2> kParts = {{
    {".m1_qp", "I8", true, [](const Shape& s) { return s.rows * (s.cols / 8) * 5; }},
    {".m1_gscale", "F16", true, [](const Shape& s) { return s.rows * (s.cols / 64) * 2; }},
}};

Shape ShapeOf(std::span<const Dims> parts) { return {parts[1][1], 64 * parts[1][0]}; }

void DecodeRow(const Matrix& matrix, int64_t row, float* out) {
  const uint8_t* codes = RowData(matrix, 0, row);
  const uint8_t* scales = RowData(matrix, 1, row);
  for (int64_t col = 0; col < matrix.shape.cols; col += 8, codes += 5) {
    const uint64_t eight = LoadAs<uint32_t>(codes) | uint64_t{codes[4]} << 32;
    const float scale = LoadHalf(scales, col / 64);
    for (int i = 0; i < 8; ++i) {
      out[col + i] = static_cast<float>(static_cast<int>(eight >> 5 * i & 31) - 16) * scale;
    }
  }
}

void SettlePart(int part, float size, std::span<uint8_t> bytes) {
  if (part == 1) Settle(bytes, {Number::kHalf, 2, size / 9.2F});
}

}  // namespace

const Codec kMach2Head{.name = "mach2-head",
                       .block_cols = 64,
                       .parts = kParts,
                       .shape_of = ShapeOf,
                       .required_key = kMach2VersionKey,
                       .required_value = kMach2Version,
                       .decode_row = DecodeRow,
                       .kernel = KernelFrom<kMach2HeadKernelPerIsa>,
                       .on_gpu = true,
                       .settle = SettlePart};

}  // namespace tierline
