// What Mach-2's two trellis codecs share. A 16 x 16 tile is a ring of little-endian 16-bit words,
// each read from its top bit down; with a step of K bits, state t is the 16 bits from bit t * K.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/numbers.h"

namespace tierline {

inline constexpr std::string_view kMach2VersionKey = "mach1.format_version";
inline constexpr int64_t kMach2Version = 5;

// The 32 bits from the start of a word. `load` reads a word of the tile by its number.
template <class Load>
TIERLINE_INLINE uint32_t RingWindow(Load load, int words, int word) {
  return uint32_t{load(word)} << 16 | load(word + 1 == words ? 0 : word + 1);
}

TIERLINE_INLINE uint32_t TileWindow(const uint8_t* tile, int words, int word) {
  return RingWindow([tile](int number) { return LoadAs<uint16_t>(tile, number); }, words, word);
}

TIERLINE_INLINE uint16_t TileState(const uint8_t* tile, int words, int bit) {
  return static_cast<uint16_t>(TileWindow(tile, words, bit / 16) >> (16 - bit % 16));
}

}  // namespace tierline
