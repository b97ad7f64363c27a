// The product for codecs that store 16 x 16 tiles. Each 32-bit lane is one row of a tile, so there
// is never a horizontal sum, and a tile is decoded once for all tokens.
//
// A decoder provides:
//   kTileBytes, kMaxCode, kZero   a weight is (code - kZero) * TileScale * Unit
//   kColumns                      the column behind each of a row's 16 codes
//   Decoder(const Matrix&), TileScale(band, tile), Unit()
//   Decode(codes, indices)        returns a Tile
//   kIndexWords, Stage            if it looks codes up: Stage(codes, uint32_t*) writes `indices`
#pragma once

#include "kernels/codec.h"
#include "kernels/cpu/look_up.h"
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
  QuantiseGroups<1, true>(
      x, cols, [&](const Quantised<1>& quantised, int64_t first, int count) TIERLINE_LAMBDA {
        const Bytes quads =
            hn::TableLookupBytes(quantised.values[0], hn::LoadDup128(kU8, kColumns.data()));
        const Ints offsets = SumInBlocks(quantised.sums) * hn::Set(kI32, -kZero);
        for (int block = 0; block < count; ++block) {
          TileInput& tile = tiles[first + block];
          CopyBlock(quads, block, &tile.quads);
          CopyBlock<4>(offsets, block, &tile.offset);
          CopyBlock<4>(quantised.scales, block, &tile.scale);
        }
      });
}

template <int kMaxCode, size_t kCount>
TIERLINE_INLINE void AddTiles(const std::array<Tile, kCount>& tiles,
                              const std::array<Floats, kCount>& tile_scales, const TileInput& input,
                              Floats* sums) {
  Quads x;
  Unrolled<4>([&](int q)
                  TIERLINE_LAMBDA { x[q] = hn::BitCast(kU8, hn::Set(kU32, input.quads[q])); });
  const Floats input_scale = hn::Set(kFloat, input.scale);
  const Ints offset = hn::Set(kI32, input.offset);
  Unrolled<kCount * kPasses>([&](int i) TIERLINE_LAMBDA {
    const Ints dot = Dot<kMaxCode>(tiles[i / kPasses][i % kPasses], x, offset);
    sums[i] =
        hn::MulAdd(hn::ConvertTo(kFloat, dot), input_scale * tile_scales[i / kPasses], sums[i]);
  });
}

// Multiplies kBands bands of 16 rows in step, `spacing` bands apart.
template <class Decoder, int kMaxTokens, int kBands>
TIERLINE_INLINE void MultiplyBands(const Decoder& decoder, const Matrix& matrix, const Work& work,
                                   int64_t band, int64_t spacing) {
  static_assert(kBands == 1 || Decoder::kIndexWords == 0);
  constexpr int kPrefetchBytes = 2048;
  const int tokens = work.tokens;
  const uint8_t* const* inputs = work.inputs;
  const int64_t tiles = matrix.shape.cols / 16;
  const uint8_t* first =
      matrix.parts[0] + (band - matrix.first_row / 16) * tiles * Decoder::kTileBytes;

  IndexPipeline<Decoder> pipeline;
  std::array<std::array<Floats, kBands * kPasses>, kMaxTokens> sums;
  ForTokens<kMaxTokens>(
      tokens, [&](int token) TIERLINE_LAMBDA { sums[token] = Zeros<kBands * kPasses>(); });
  for (int64_t b = 0; b < tiles; ++b) {
    const uint32_t* indices = pipeline.Advance(
        b, tiles, [&](int64_t next) TIERLINE_LAMBDA { return first + next * Decoder::kTileBytes; });
    // A batch's bands share each load of a token's activations.
    constexpr int kTogether = kMaxTokens == 1 ? 1 : kBands;
    Unrolled<kBands / kTogether>([&](int64_t first_band) TIERLINE_LAMBDA {
      const auto decoded = MakeArray<kTogether>([&](int64_t i) TIERLINE_LAMBDA {
        const uint8_t* codes =
            first + ((first_band + i) * spacing * tiles + b) * Decoder::kTileBytes;
        for (int line = 0; kBands == kTogether && line < Decoder::kTileBytes; line += 64)
          Prefetch(codes, kPrefetchBytes + line);
        return decoder.Decode(codes, indices);
      });
      const auto scales = MakeArray<kTogether>([&](int64_t i) TIERLINE_LAMBDA {
        return hn::Set(kFloat, decoder.TileScale(band + (first_band + i) * spacing, b));
      });
      ForTokens<kMaxTokens>(tokens, [&](int token) TIERLINE_LAMBDA {
        const auto* input = reinterpret_cast<const TileInput*>(inputs[token]);
        if (kMaxTokens > 1) Prefetch(input + b, kInputPrefetchBytes);
        AddTiles<Decoder::kMaxCode>(decoded, scales, input[b], &sums[token][first_band * kPasses]);
      });
    });
  }
  ForTokens<kMaxTokens>(tokens, [&](int token) TIERLINE_LAMBDA {
    Unrolled<kBands * kPasses>([&](int64_t i) TIERLINE_LAMBDA {
      hn::StoreU(sums[token][i] * hn::Set(kFloat, decoder.Unit()), kFloat,
                 work.outputs[token] + 16 * (band + i / kPasses * spacing) + i % kPasses * kLanes);
    });
  });
}

template <class Decoder, int kBands>
void MultiplyTiles(const Matrix& matrix, const Work& work) {
  const Decoder decoder(matrix);
  // Two tiles fit beside a decoder only in 32 registers of 64 bytes.
  constexpr int kBatchBands = Decoder::kIndexWords == 0 && kPasses == 1 ? 2 : 1;
  const int64_t end = work.row_end / 16;
  int64_t band = work.row_begin / 16;
  if (work.tokens == 1) {
    const int64_t spacing = (end - band) / kBands;
    for (int64_t i = 0; i < spacing; ++i)
      MultiplyBands<Decoder, 1, kBands>(decoder, matrix, work, band + i, spacing);
    band += spacing * kBands;
  } else if constexpr (kBatchBands > 1) {
    const int64_t spacing = (end - band) / kBatchBands;
    for (int64_t i = 0; i < spacing; ++i)
      MultiplyBands<Decoder, kMaxKernelTokens, kBatchBands>(decoder, matrix, work, band + i,
                                                            spacing);
    band += spacing * kBatchBands;
  }
  for (; band < end; ++band)
    MultiplyBands<Decoder, kMaxKernelTokens, 1>(decoder, matrix, work, band, 0);
}

template <class Decoder, int kBands = 1>
constexpr CpuKernel TileKernel() {
  return {TileInputBytes, PrepareTiles<Decoder::kZero, Decoder::kColumns>,
          MultiplyTiles<Decoder, kBands>};
}

template <class Unpacked>
inline constexpr CpuKernel kUnpackedTileKernel = TileKernel<Unpacked, kStreams>();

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
      std::array<uint32_t, Decoder::kIndexWords> indices;
      Decoder::Stage(codes + b * Decoder::kTileBytes, indices.data());
      Unpacked::Encode(decoder.Decode(codes, indices.data()), out + b * Unpacked::kTileBytes);
    }
  };
  kernel.unpacked = &kUnpackedTileKernel<Unpacked>;
  return kernel;
}

}  // namespace tierline::TIERLINE_ISA
