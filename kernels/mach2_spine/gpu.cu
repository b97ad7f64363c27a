#include <cstddef>

#include "kernels/gpu/codec_kernels.h"
#include "kernels/mach2_spine/codec.h"

namespace tierline::gpu {
namespace {

struct SpineDecoder : Decoder {
  static constexpr int kRowsInTile = 16;
  static constexpr int kZero = kSpineZero;
  static constexpr int kSharedOffset = offsetof(SpineTables, code_pairs);
  static constexpr int kSharedBytes = sizeof(SpineTables::code_pairs);

  static int Variant(const Matrix& matrix) {
    return static_cast<const SpineTables*>(matrix.tables)->on_lattice ? 0 : -1;
  }

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    Codes codes{{}, LoadAs<float>(tables + offsetof(SpineTables, step))};
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const auto [first, second] = Indices(spot, word);
      codes.bytes[word] = SharedPairs(first, second);
    }
    return codes;
  }

  TIERLINE_DEVICE Floats Exact(Spot spot) const {
    Floats floats;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const auto [first, second] = Indices(spot, word);
      const auto left = LoadAs<float2>(tables + offsetof(SpineTables, pairs), first);
      const auto right = LoadAs<float2>(tables + offsetof(SpineTables, pairs), second);
      floats[word] = {left.x, left.y, right.x, right.y};
    }
    return floats;
  }

 private:
  // Of the two states that start in one of the row's four words. The four calls share their loads.
  TIERLINE_DEVICE std::array<uint32_t, 2> Indices(Spot spot, int word) const {
    const auto tile_row = [&](uint32_t row) {
      return BlockAt(kSpineCodes, {spot.row / 16, spot.block, 0}, 16, kSpineTileBytes,
                     row % 16 * 8);
    };
    const auto own = LoadAs<uint2>(tile_row(spot.row));
    const uint32_t next = LoadAs<uint16_t>(tile_row(spot.row + 1));
    const uint32_t window = __byte_perm(word < 2 ? own.x : own.y, word < 2 ? own.y : next,
                                        word % 2 == 0 ? 0x1032 : 0x3254);
    return SpineIndices(window);
  }
};

}  // namespace

void AddMach2SpineKernels(CodecTable& table) { table[&kMach2Spine] = KernelsOf<SpineDecoder>(); }

}  // namespace tierline::gpu
