#include "kernels/mach2_spine/codec.h"

#include <algorithm>
#include <cmath>

#include "kernels/mach2_tiles.h"
#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {
namespace {

constexpr std::array<PartSpec, 3> kParts = {{
    {".m1_rt_trellis", "I16", true, [](const Shape& s) { return s.rows * s.cols / 2; }, 64},
    {".m1_rt_su", "F32", false, [](const Shape& s) { return 4 * s.cols; }},
    {".m1_rt_sv", "F32", false, [](const Shape& s) { return 4 * s.rows; }},
}};

constexpr std::array<SharedTensorSpec, 1> kShared = {{{"mach1.ne_tlut", "F16", 2048, 2}}};

// The step of the lattice on which the largest value is `steps` from zero, or 0 if there is none.
float LatticeStep(std::span<const float> values, float largest, int steps) {
  double cross = 0;
  double square = 0;
  for (const float value : values) {
    const double integer = std::round(value / largest * static_cast<float>(steps));
    cross += integer * value;
    square += integer * integer;
  }
  const auto step = static_cast<float>(cross / square);
  const bool fits = std::ranges::all_of(values, [&](float value) {
    return std::abs(value - step * std::round(value / step)) <= std::abs(value) * 0x1p-10F;
  });
  return fits ? step : 0;
}

std::string_view BuildTables(std::span<const uint8_t* const> tensors,
                             std::optional<std::span<const int64_t>> /*key*/, void* out) {
  auto& tables = *static_cast<SpineTables*>(out);
  std::array<float, 1024> values{};
  float largest = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = LoadHalf(tensors[0] + 2 * i);
    if (!std::isfinite(values[i])) return "mach1.ne_tlut holds a value that is not finite";
    largest = std::max(largest, std::abs(values[i]));
  }
  tables.step = 0;
  for (int steps = kSpineZero; largest > 0 && steps > 0 && tables.step == 0; --steps) {
    tables.step = LatticeStep(values, largest, steps);
  }
  tables.on_lattice = tables.step != 0;

  for (size_t index = 0; index < 1024; ++index) {
    const float first = values[index % 512 * 2];
    tables.pairs[index] = {index < 512 ? first : -first, values[index % 512 * 2 + 1]};
    if (!tables.on_lattice) continue;
    const auto code = [&](int which) {
      return static_cast<uint8_t>(std::lround(tables.pairs[index][which] / tables.step) +
                                  kSpineZero);
    };
    tables.code_pairs[index] = static_cast<uint16_t>(code(0) | code(1) << 8);
    for (int which = 0; index < 512 && which < 2; ++which)
      tables.code_planes[which][index] = code(which);
  }
  return {};
}

// On the real table's lattice.
void FillRandomTensor(int /*index*/, Random& random, uint8_t* tensor) {
  for (int i = 0; i < 1024; ++i) {
    const float integer = std::clamp(std::round(random.Bell() * 11.5F), -32.0F, 31.0F);
    StoreAs(FloatToHalf(integer * 0.0867F), tensor, i);
  }
}

constexpr TableSpec kTables{kShared, {}, sizeof(SpineTables), BuildTables, FillRandomTensor};

Shape ShapeOf(std::span<const Dims> parts) {
  return {parts[kSpineOutputScales][0], parts[kSpineInputScales][0]};
}

Rotation RotationOf(const Matrix& matrix, Side side) {
  return side == Side::kInput ? Rotation{Hadamard::kSkewTransposed, false, matrix.shape.cols,
                                         matrix.parts[kSpineInputScales]}
                              : Rotation{Hadamard::kSkew, false, matrix.shape.rows,
                                         matrix.parts[kSpineOutputScales]};
}

void DecodeRow(const Matrix& matrix, int64_t row, float* out) {
  const auto& tables = *static_cast<const SpineTables*>(matrix.tables);
  const int first_word = static_cast<int>(row % 16) * 4;
  const uint8_t* tile = RowData(matrix, kSpineCodes, row - row % 16);
  for (int64_t col = 0; col < matrix.shape.cols; col += 16, tile += kSpineTileBytes) {
    // A row's eight states are four words, and the bytes that straddle them.
    for (int word = first_word; word < first_word + 4; ++word) {
      for (const uint32_t index : SpineIndices(TileWindow(tile, 64, word)))
        std::memcpy(std::exchange(out, out + 2), &tables.pairs[index], 2 * sizeof(float));
    }
  }
}

const CpuKernel* KernelOf(const Matrix& matrix, Isa isa) {
  const bool on_lattice = static_cast<const SpineTables*>(matrix.tables)->on_lattice;
  return on_lattice ? ForIsa(kMach2SpineKernelPerIsa, isa) : nullptr;
}

void SettlePart(int part, float size, std::span<uint8_t> bytes) {
  if (part != kSpineCodes)
    Settle(bytes, {Number::kFloat, 4, part == kSpineInputScales ? 1 : size, true});
}

}  // namespace

const Codec kMach2Spine{.name = "mach2-spine",
                        .block_cols = 16,
                        .parts = kParts,
                        .shape_of = ShapeOf,
                        .row_step = 16,
                        .may_be_padded = true,
                        .required_key = kMach2VersionKey,
                        .required_value = kMach2Version,
                        .tables = &kTables,
                        .rotation = RotationOf,
                        .decode_row = DecodeRow,
                        .kernel = KernelOf,
                        .on_gpu = true,
                        .settle = SettlePart};

}  // namespace tierline
