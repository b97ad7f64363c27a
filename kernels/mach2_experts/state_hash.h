// The computed form of an expert state table, which spares the kernels every memory look-up.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/numbers.h"

namespace tierline {

// Per state, four integers as nibbles offset by 8; the lowest is the leftmost column.
using StateTable = std::array<uint16_t, 65536>;

TIERLINE_INLINE constexpr uint32_t HashNibbles(uint32_t state, uint32_t multiplier) {
  return (state * multiplier) >> 16;
}

// Each of a state's HashNibbles picks a level.
struct StateHash {
  uint32_t multiplier;
  std::array<uint8_t, 16> levels;  // Offset by 8.

  // From the three metadata values of a rate, whose levels are in two's complement.
  static StateHash FromKey(uint32_t multiplier, uint32_t low_levels, uint32_t high_levels);

  uint16_t Entry(uint32_t state) const;
  bool Reproduces(const StateTable& table) const;
};

// Searches for a hash that reproduces all of `table`. Gives up within milliseconds.
std::optional<StateHash> RecoverStateHash(const StateTable& table);

}  // namespace tierline
