// The product for codecs that store 16 x 16 tiles. Each 32-bit lane is one row of a tile, so there
// is never a horizontal sum, and a tile is decoded once for all tokens.
//
// A decoder provides:
//   kTileBytes, kMaxCode, kZero   a weight is (code - kZero) * TileScale * Unit
//   kColumns                      the column behind each of a row's 16 codes
//   Decoder(const Matrix&), Tile Decode(const uint8_t*), TileScale(band, tile), Unit()
#pragma once

#include <algorithm>

#include "kernels/codec.h"
#include "kernels/cpu/quantise.h"
#include "kernels/cpu/simd.h"

namespace tierline::TIERLINE_ISA {

// The vectors that it takes to give each of a tile's rows a lane.
inline constexpr int kPasses = 16 / kLanes;

// tile[pass][q] has codes 4q .. 4q + 3 of each row of the pass.
using Quads = std::array<Bytes, 4>;
using Tile = std::array<Quads, kPasses>;

using ColumnOrder = std::array<uint8_t, 16>;
inline constexpr ColumnOrder kInOrder = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
inline constexpr ColumnOrder kEvenThenOdd = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};

struct TileInput {
  std::array<uint32_t, 4> quads;
  int32_t offset;  // Takes kZero off every code.
  float scale;
};

inline int64_t TileInputBytes(int64_t cols) { return cols / 16 * int64_t{sizeof(TileInput)}; }

template <int kZero, const ColumnOrder& kColumns>
void PrepareTiles(const float* x, int64_t cols, uint8_t* input) {
  auto* tiles = reinterpret_cast<TileInput*>(input);
  for (int64_t b = 0; b < cols / 16; ++b) {
    const auto quantised = Quantise<1, true>(x + 16 * b);
    hn::StoreU(hn::TableLookupBytes(quantised.values[0], LoadBlock(kColumns.data())), kBlockTag,
               reinterpret_cast<uint8_t*>(tiles[b].quads.data()));
    const auto offsets = quantised.sums * hn::Set(kFourInts, -kZero);
    tiles[b].offset = hn::GetLane(hn::SumOfLanes(kFourInts, offsets));
    // The four scales are equal, but for a NaN in any of them.
    tiles[b].scale = hn::GetLane(hn::SumOfLanes(kFourFloats, quantised.scales)) / 4;
  }
}

using BandSums = std::array<Floats, kPasses>;

template <int kMaxCode>
TIERLINE_INLINE void AddTile(const Tile& tile, float tile_scale, const TileInput& input,
                             BandSums& sums) {
  Quads x;
  Unrolled<4>([&](int q)
                  TIERLINE_LAMBDA { x[q] = hn::BitCast(kU8, hn::Set(kU32, input.quads[q])); });
  const Floats scale = hn::Set(kFloat, input.scale) * hn::Set(kFloat, tile_scale);
  Unrolled<kPasses>([&](int pass) TIERLINE_LAMBDA {
    const Ints dot = Dot<kMaxCode>(tile[pass], x, hn::Set(kI32, input.offset));
    sums[pass] = hn::MulAdd(hn::ConvertTo(kFloat, dot), scale, sums[pass]);
  });
}

// With kMaxTokens = 1 the sums stay in registers.
template <class Decoder, int kMaxTokens>
void MultiplyBands(const Matrix& matrix, const Work& work) {
  constexpr int kPrefetchBytes = 2048;
  const Decoder decoder(matrix);
  const int tokens = kMaxTokens == 1 ? 1 : work.tokens;
  const int64_t tiles = matrix.shape.cols / 16;
  const uint8_t* codes =
      matrix.parts[0] + (work.row_begin - matrix.first_row) / 16 * tiles * Decoder::kTileBytes;

  for (int64_t band = work.row_begin / 16; band < work.row_end / 16; ++band) {
    std::array<BandSums, kMaxTokens> sums;
    for (int token = 0; token < tokens; ++token) sums[token].fill(hn::Zero(kFloat));
    for (int64_t b = 0; b < tiles; ++b, codes += Decoder::kTileBytes) {
      for (int line = 0; line < Decoder::kTileBytes; line += 64) {
        Prefetch(codes, kPrefetchBytes + line);
      }
      const Tile tile = decoder.Decode(codes);
      const float tile_scale = decoder.TileScale(band, b);
      for (int token = 0; token < tokens; ++token) {
        const auto* input = reinterpret_cast<const TileInput*>(work.inputs[token]);
        AddTile<Decoder::kMaxCode>(tile, tile_scale, input[b], sums[token]);
      }
    }
    for (int token = 0; token < tokens; ++token) {
      Unrolled<kPasses>([&](int64_t pass) TIERLINE_LAMBDA {
        hn::StoreU(sums[token][pass] * hn::Set(kFloat, decoder.Unit()), kFloat,
                   work.outputs[token] + 16 * band + pass * kLanes);
      });
    }
  }
}

template <class Decoder>
void MultiplyTiles(const Matrix& matrix, const Work& work) {
  if (work.tokens == 1) {
    MultiplyBands<Decoder, 1>(matrix, work);
  } else {
    MultiplyBands<Decoder, kMaxKernelTokens>(matrix, work);
  }
}

template <class Decoder>
constexpr CpuKernel TileKernel() {
  return {TileInputBytes, PrepareTiles<Decoder::kZero, Decoder::kColumns>, MultiplyTiles<Decoder>};
}

// `Unpacked` is a decoder too, with `static void Encode(const Tile&, uint8_t*)`.
template <class Decoder, class Unpacked>
constexpr CpuKernel UnpackableTileKernel() {
  CpuKernel kernel = TileKernel<Decoder>();
  kernel.unpacked_bytes = [](const Shape& shape) {
    return shape.rows / 16 * (shape.cols / 16) * Unpacked::kTileBytes;
  };
  kernel.unpack = [](const Matrix& matrix, int64_t row_begin, int64_t row_end, uint8_t* out) {
    const Decoder decoder(matrix);
    const uint8_t* codes = RowData(matrix, 0, row_begin);
    for (int64_t b = 0; b < (row_end - row_begin) / 16 * (matrix.shape.cols / 16); ++b) {
      Unpacked::Encode(decoder.Decode(codes + b * Decoder::kTileBytes),
                       out + b * Unpacked::kTileBytes);
    }
  };
  kernel.multiply_unpacked = MultiplyTiles<Unpacked>;
  return kernel;
}

}  // namespace tierline::TIERLINE_ISA
