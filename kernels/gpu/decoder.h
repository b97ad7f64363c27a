// What a codec writes to run on a GPU: a decoder, which turns one group of a row into registers.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/gpu/arguments.h"
#include "kernels/gpu/instructions.h"
#include "kernels/numbers.h"

namespace tierline::gpu {

// Four columns to an element, the leftmost first.
using Bytes = std::array<uint32_t, 4>;
using Floats = std::array<float4, 4>;

// A weight is scale * (byte - Decoder::kZero) - min. The bytes are signed.
struct Codes {
  Bytes bytes;
  float scale;
  float min = 0;
};

// Group number block * Decoder::kBlockGroups + part of a row. The row kernel keeps `part` fixed
// in each thread, so that whatever follows from it is worked out once.
struct Spot {
  uint32_t row;
  uint32_t block;
  uint32_t part;
};

// A decoder derives from this, and has one or both of
//   Codes Integers(Spot) const;
//   Floats Exact(Spot) const;    // By default, what Integers stands for.
struct Decoder {
  static constexpr int kRowsInTile = 1;
  static constexpr int kBlockGroups = 1;
  static constexpr int kZero = 0;
  static constexpr bool kHasMin = false;
  static constexpr bool kShortFloats = false;  // Ten bits of mantissa hold every weight.
  // This range of the tables is copied to shared memory for Integers.
  static constexpr int kSharedOffset = 0;
  static constexpr int kSharedBytes = 0;

  // Which of the codec's integer decoders takes this matrix, or -1 for none.
  static int Variant(const Matrix& /*matrix*/) { return 0; }
  static std::span<const uint8_t> Tables(const Matrix& matrix) {
    const TableSpec* spec = matrix.codec->tables;
    return {static_cast<const uint8_t*>(matrix.tables),
            spec != nullptr ? static_cast<size_t>(spec->bytes) : 0};
  }

  // Byte `offset` of a block, in a part that has `bytes` for every `block_cols` weights.
  TIERLINE_DEVICE const uint8_t* BlockAt(int part, Spot spot, uint32_t block_cols, uint32_t bytes,
                                         uint32_t offset = 0) const {
    const uint8_t* row = placed.parts[part] + uint64_t{spot.row} * (cols / block_cols * bytes);
    return Opaque(row + offset) + uint64_t{spot.block} * bytes;
  }

  // Two 16-bit entries of the shared table, as one word.
  TIERLINE_DEVICE uint32_t SharedPairs(uint32_t low, uint32_t high) const {
    using Entry [[gnu::may_alias]] = uint16_t;
    const auto* entries = reinterpret_cast<const Entry*>(shared);
    return __byte_perm(entries[low], entries[high], 0x5410);
  }

  Placed placed;
  uint32_t rows;
  uint32_t cols;
  const uint8_t* tables;
  const uint32_t* shared;
};

TIERLINE_DEVICE float HalfAt(const uint8_t* bytes, int64_t index = 0) {
  return FromHalf(LoadAs<uint16_t>(bytes, index));
}

TIERLINE_DEVICE Bytes AlignedBytesAt(const uint8_t* bytes) {
  const auto words = LoadAs<uint4>(bytes);
  return {words.x, words.y, words.z, words.w};
}

// From an even address, by whole words. Each word that is read holds one of the bytes.
template <int kBytes = 16>
TIERLINE_DEVICE std::array<uint32_t, (kBytes + 3) / 4> EvenBytesAt(const uint8_t* bytes) {
  const int lead = static_cast<int>(reinterpret_cast<uintptr_t>(bytes) & 2);
  std::array<uint32_t, (kBytes + 3) / 4> words{};
  auto low = LoadAs<uint32_t>(bytes - lead);
#pragma unroll
  for (int i = 0; 4 * i < kBytes; ++i) {
    const uint32_t high = 4 * i + 4 < lead + kBytes ? LoadAs<uint32_t>(bytes - lead, i + 1) : 0;
    words[i] = __funnelshift_r(low, high, 8 * lead);
    low = high;
  }
  return words;
}

// The same field of each byte of a word.
TIERLINE_DEVICE uint32_t FieldOfBytes(uint32_t word, int lowest_bit, int bits) {
  return word >> lowest_bit & ((1U << bits) - 1) * 0x01010101U;
}

// The group whose column i is value(i).
template <class Value>
TIERLINE_DEVICE Floats FloatsFrom(Value value) {
  Floats floats;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    floats[i] = {value(4 * i), value(4 * i + 1), value(4 * i + 2), value(4 * i + 3)};
  return floats;
}

template <class D>
TIERLINE_DEVICE Floats ExactWeights(const D& decoder, Spot spot) {
  if constexpr (requires { decoder.Exact(spot); }) {
    return decoder.Exact(spot);
  } else {
    const Codes codes = decoder.Integers(spot);
    return FloatsFrom([&](int i) {
      const auto byte = static_cast<int8_t>(codes.bytes[i / 4] >> i % 4 * 8);
      return codes.scale * static_cast<float>(byte - D::kZero) - codes.min;
    });
  }
}

}  // namespace tierline::gpu
