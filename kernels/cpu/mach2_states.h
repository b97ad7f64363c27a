// TileState for a vector at a time. Lane i serves the quartet of states 4i .. 4i + 3, and holds
// either its first or its second pair.
#pragma once

#include "kernels/cpu/simd.h"

namespace tierline::TIERLINE_ISA {

template <int kStep, int kTileBytes>
class TileStates {
 public:
  static constexpr int kQuartets = 2 * kTileBytes / kStep;

  // Of quartets kPass * kLanes and up.
  template <int kPass, int kPair>
  TIERLINE_INLINE static Words Get(const uint8_t* tile) {
    constexpr int kFirst = kPass * kLanes;
#if TIERLINE_AVX512
    if constexpr (kTileBytes <= 64) {
      static constexpr auto kWindows = ByteIndices(kPair, false);
      static constexpr auto kOffsets = MultishiftOffsets(kPair);
      const __m512i bytes = _mm512_maskz_loadu_epi8(~uint64_t{0} >> (64 - kTileBytes), tile);
      const __m512i windows = _mm512_permutexvar_epi8(_mm512_loadu_si512(kWindows.data()), bytes);
      if constexpr (kStep == 8) return {windows};
      return {_mm512_multishift_epi64_epi8(_mm512_loadu_si512(kOffsets.data()), windows)};
    }
#endif
    static constexpr auto kIndices = ByteIndices(kPair, true);
    Bytes source = LoadBlocks(
        [&](int block) TIERLINE_LAMBDA { return tile + SourceStart(kFirst + 4 * block, kPair); });
    if constexpr (kFirst + kLanes == kQuartets && (kStep < 8 || kPair == 1)) {
      // The last states run on into the tile's first word, which replaces one that they do not
      // need.
      const auto place = hn::Iota(kU16, 0) == hn::Set(kU16, 8 * (kBlocks - 1));
      const Words start = hn::BitCast(kU16, hn::LoadDup128(kU8, tile));
      source = hn::BitCast(kU8, hn::IfThenElse(place, start, hn::BitCast(kU16, source)));
    }
    const Bytes windows =
        hn::TableLookupBytes(source, hn::LoadU(kU8, &kIndices[size_t{4} * kFirst]));
    if constexpr (kStep == 8) return hn::BitCast(kU16, windows);

    static constexpr auto kDown = Shifts(kPair, 16, -1);
    static constexpr auto kUp = Shifts(kPair, kStep, 1);
    const Dwords first = hn::BitCast(kU32, windows) >> hn::LoadU(kU32, kDown.data());
    const Dwords second = hn::BitCast(kU32, windows) << hn::LoadU(kU32, kUp.data());
    return hn::OddEven(hn::BitCast(kU16, second), hn::BitCast(kU16, first));
  }

 private:
  static constexpr int FirstBit(int quartet, int pair) { return (4 * quartet + 2 * pair) * kStep; }

  // Where the 16 bytes begin from which a block of four quartets takes this pair.
  TIERLINE_INLINE static constexpr int SourceStart(int quartet, int pair) {
    const int start = quartet / 4 * 2 * kStep + (kStep == 8 ? 2 * pair : 0);
    return start + 16 > kTileBytes ? kTileBytes - 16 : start;
  }

  // Gathers the 32 stream bits around each pair; with a step of 8, the two states themselves.
  static constexpr auto ByteIndices(int pair, bool within_block) {
    constexpr std::array kStreamByte = kStep == 8 ? std::array{1, 0, 2, 1} : std::array{3, 2, 1, 0};
    std::array<uint8_t, size_t{4} * kQuartets> indices{};
    for (int i = 0; i < 4 * kQuartets; ++i) {
      const int byte = (FirstBit(i / 4, pair) / 8 + kStreamByte[i % 4]) ^ 1;
      // A byte beyond the block lies past both states, so any other will do.
      indices[i] = static_cast<uint8_t>(within_block ? (byte - SourceStart(i / 4, pair)) % 16
                                                     : byte % kTileBytes);
    }
    return indices;
  }

  static constexpr auto Shifts(int pair, int base, int sign) {
    std::array<uint32_t, kLanes> shifts{};
    for (int i = 0; i < kLanes; ++i) shifts[i] = base + sign * (FirstBit(i, pair) % 8);
    return shifts;
  }

  static constexpr auto MultishiftOffsets(int pair) {
    std::array<uint8_t, 64> offsets{};
    for (int i = 0; i < 64; ++i) {
      const int state_bit = 16 - FirstBit(i / 4, pair) % 8 - i / 2 % 2 * kStep;
      offsets[i] = static_cast<uint8_t>(i / 4 % 2 * 32 + state_bit + i % 2 * 8);
    }
    return offsets;
  }
};

}  // namespace tierline::TIERLINE_ISA
