#include "kernels/mach2_experts/codec.h"

#include <cstring>

#include "kernels/mach2_tiles.h"
#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {
namespace {

constexpr std::array<PartSpec, 4> kParts = {{
    {".m1_d4_trellis", "I16", true, [](const Shape& s) { return s.rows * s.cols * s.rate / 32; }},
    {".m1_su", "F16", false, [](const Shape& s) { return 2 * s.cols; }},
    {".m1_sv", "F16", false, [](const Shape& s) { return 2 * s.rows; }},
    {".m1_d4_gw", "F32", false, [](const Shape& s) { return 4 * (s.rows / 16 + s.cols / 16); }},
}};

constexpr std::array<SharedTensorSpec, 2> kShared = {{
    {"mach1.tlut.m1_d4_zt", "I16", kExpertRates* int64_t{sizeof(StateTable)}, 65536},
    {"mach1.tlut.m1_d4_units", "F32", kExpertRates* int64_t{sizeof(float)}, kExpertRates},
}};

std::string_view BuildTables(std::span<const uint8_t* const> tensors,
                             std::optional<std::span<const int64_t>> key, void* out) {
  if (key && key->size() != size_t{3} * kExpertRates)
    return "mach1.expert.hash must hold 15 values";
  auto& tables = *static_cast<ExpertTables*>(out);
  for (size_t i = 0; i < kExpertRates; ++i) {
    ExpertRateTables& rate = tables[i];
    std::memcpy(rate.states.data(), tensors[0] + i * sizeof(StateTable), sizeof(StateTable));
    rate.unit = LoadAs<float>(tensors[1] + 4 * i);
    const auto value = [&](size_t k) { return key ? static_cast<uint32_t>((*key)[3 * i + k]) : 0; };
    std::optional<StateHash> hash;
    if (value(0) == 0) {
      hash = RecoverStateHash(rate.states);
    } else {
      // Other readers use either, by instruction set, so such a file has no single meaning.
      hash = StateHash::FromKey(value(0), value(1), value(2));
      if (!hash->Reproduces(rate.states))
        return "mach1.expert.hash disagrees with mach1.tlut.m1_d4_zt";
    }
    rate.hashed = hash.has_value();
    rate.hash = hash.value_or(StateHash{});
  }
  return {};
}

// The real tables take these values, and very probably come from a hash.
void FillRandomTensor(int index, Random& random, uint8_t* tensor) {
  constexpr std::array<uint8_t, 16> kSevenLevels = {8, 9, 6, 7, 12, 8,  10, 7,
                                                    9, 4, 8, 6, 9,  10, 7,  8};
  constexpr std::array<uint8_t, 16> kElevenLevels = {8, 11, 6, 7, 12, 2,  10, 7,
                                                     9, 4,  8, 6, 14, 10, 5,  9};
  for (int64_t i = 0; i < kExpertRates; ++i) {
    const bool top_rate = i + 1 == kExpertRates;
    if (index == 1) {
      StoreAs(top_rate ? 0.33F : 0.54F, tensor, i);
      continue;
    }
    const StateHash hash{static_cast<uint32_t>(random.Next()) | 1,
                         top_rate ? kElevenLevels : kSevenLevels};
    for (uint32_t state = 0; state < 65536; ++state)
      StoreAs(hash.Entry(state), tensor, i * 65536 + state);
  }
}

constexpr TableSpec kTables{kShared, "mach1.expert.hash", sizeof(ExpertTables), BuildTables,
                            FillRandomTensor};

Shape ShapeOf(std::span<const Dims> parts) {
  return {parts[kExpertOutputScales][0], parts[kExpertInputScales][0]};
}

Rotation RotationOf(const Matrix& matrix, Side side) {
  return side == Side::kInput ? Rotation{Hadamard::kSymmetric, true, matrix.shape.cols,
                                         matrix.parts[kExpertInputScales]}
                              : Rotation{Hadamard::kSymmetric, true, matrix.shape.rows,
                                         matrix.parts[kExpertOutputScales]};
}

void DecodeRow(const Matrix& matrix, int64_t row, float* out) {
  const ExpertRateTables& tables = RateTables(matrix);
  const int rate = matrix.shape.rate;
  const int64_t tiles = matrix.shape.cols / 16;
  const int first_state = static_cast<int>(row % 16) * 4;
  const uint8_t* tile = RowData(matrix, kExpertCodes, row - row % 16);
  for (int64_t b = 0; b < tiles; ++b, tile += int64_t{8} * rate) {
    const int64_t wave = WaveIndex(matrix.shape.rows / 16, tiles, row / 16 + b);
    const float scale = tables.unit * LoadAs<float>(matrix.parts[kExpertWaves], wave);
    for (int state = first_state; state < first_state + 4; ++state) {
      const int entry = tables.states[TileState(tile, 4 * rate, state * rate)];
      const std::array z = {entry & 15, entry >> 4 & 15, entry >> 8 & 15, entry >> 12};
      for (const int value : z) *out++ = scale * static_cast<float>(value - 8);
    }
  }
}

const CpuKernel* KernelOf(const Matrix& matrix, Isa isa) {
  const KernelsByRate* kernels = ForIsa(
      RateTables(matrix).hashed ? kHashedExpertKernelsPerIsa : kTableExpertKernelsPerIsa, isa);
  return kernels != nullptr ? &(*kernels)[matrix.shape.rate - kMinExpertRate] : nullptr;
}

void SettlePart(int part, float size, std::span<uint8_t> bytes) {
  if (part == kExpertWaves) {
    Settle(bytes, {Number::kFloat, 4, size});
  } else if (part != kExpertCodes) {
    Settle(bytes, {Number::kHalf, 2, 1, true, 0});
  }
}

}  // namespace

const Codec kMach2Experts{.name = "mach2-experts",
                          .block_cols = 16,
                          .parts = kParts,
                          .shape_of = ShapeOf,
                          .row_step = 16,
                          .directory_suffix = ".m1_d4_offs",
                          .min_rate = kMinExpertRate,
                          .max_rate = kMinExpertRate + kExpertRates - 1,
                          .required_key = kMach2VersionKey,
                          .required_value = kMach2Version,
                          .tables = &kTables,
                          .rotation = RotationOf,
                          .decode_row = DecodeRow,
                          .kernel = KernelOf,
                          .on_gpu = true,
                          .settle = SettlePart};

}  // namespace tierline
