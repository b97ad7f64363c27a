#include "kernels/mach2_embedding/codec.h"

#include "kernels/mach2_tiles.h"
#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {
namespace {

constexpr int64_t HalfBytePerWeight(const Shape& shape) { return shape.rows * shape.cols / 2; }

constexpr std::array<PartSpec, 2> kParts = {{
    {".m1_codes", "I8", true, HalfBytePerWeight},
    {".m1_lut", "BF16", true, HalfBytePerWeight, 16},
}};

Shape ShapeOf(std::span<const Dims> parts) { return {parts[0][1], 2 * parts[0][0]}; }

void DecodeRow(const Matrix& matrix, int64_t row, float* out) {
  const uint8_t* codes = RowData(matrix, 0, row);
  const uint8_t* values = RowData(matrix, 1, row);
  for (int64_t group = 0; group < matrix.shape.cols / 64; ++group) {
    std::array<float, 16> levels{};
    for (int i = 0; i < 16; ++i) levels[i] = LoadBf16(values, 16 * group + i);
    for (const uint8_t pair : std::span(codes + 32 * group, 32)) {
      *out++ = levels[pair & 15];
      *out++ = levels[pair >> 4];
    }
  }
}

void SettlePart(int part, float size, std::span<uint8_t> bytes) {
  if (part == 1) Settle(bytes, {Number::kBrainHalf, 2, size, true, 1});
}

}  // namespace

const Codec kMach2Embedding{.name = "mach2-embedding",
                            .block_cols = 64,
                            .parts = kParts,
                            .shape_of = ShapeOf,
                            .required_key = kMach2VersionKey,
                            .required_value = kMach2Version,
                            .decode_row = DecodeRow,
                            .on_gpu = true,
                            .settle = SettlePart};

}  // namespace tierline
