#include "kernels/mach2_experts/state_hash.h"

#include <algorithm>

namespace tierline {
namespace {

constexpr uint8_t kUnseen = 16;

// Nibble c of a state's hash depends on the low 20 + 4c bits of the multiplier, and on one bit
// fewer for each factor of two in the state. So the multiplier can be found from its lowest bit up:
// a guess survives while the nibbles that it fixes each meet only one level.
class Search {
 public:
  explicit Search(const StateTable& table) : table_(table) {}

  // NOLINTNEXTLINE(misc-no-recursion): 32 deep.
  std::optional<StateHash> Extend(uint32_t low_bits, int known) {
    StateHash hash{low_bits, {}};
    if (work_left_ < 0 || !FitLevels(hash, known, 64)) return std::nullopt;
    if (known == 32) {
      if (!FitLevels(hash, known, 65536)) return std::nullopt;
      std::ranges::replace(hash.levels, kUnseen, 8);
      return hash;
    }
    if (auto found = Extend(low_bits, known + 1)) return found;
    return Extend(low_bits | 1U << known, known + 1);
  }

 private:
  bool FitLevels(StateHash& hash, int known, uint32_t most_states) {
    hash.levels.fill(kUnseen);
    for (int column = 0; column < 4; ++column) {
      const int zeros = std::clamp(20 + 4 * column - known, 0, 16);
      const uint32_t states = 65536U >> zeros;
      for (uint32_t i = 0; i < std::min(states, most_states); ++i, --work_left_) {
        // An odd stride visits every state once, and samples large ones early.
        const uint32_t state = (i * 40503 & (states - 1)) << zeros;
        uint8_t& level = hash.levels[HashNibbles(state, hash.multiplier) >> 4 * column & 15];
        const auto stored = static_cast<uint8_t>(table_[state] >> 4 * column & 15);
        if (level != kUnseen && level != stored) return false;
        level = stored;
      }
    }
    return true;
  }

  const StateTable& table_;
  int64_t work_left_ = 8'000'000;  // A nearly constant table lets most guesses survive.
};

}  // namespace

StateHash StateHash::FromKey(uint32_t multiplier, uint32_t low_levels, uint32_t high_levels) {
  StateHash hash{multiplier, {}};
  const uint64_t nibbles = uint64_t{high_levels} << 32 | low_levels;
  for (int k = 0; k < 16; ++k) hash.levels[k] = static_cast<uint8_t>((nibbles >> 4 * k & 15) ^ 8);
  return hash;
}

uint16_t StateHash::Entry(uint32_t state) const {
  const uint32_t hash = HashNibbles(state, multiplier);
  uint32_t entry = 0;
  for (int shift = 0; shift < 16; shift += 4)
    entry |= uint32_t{levels[hash >> shift & 15]} << shift;
  return static_cast<uint16_t>(entry);
}

bool StateHash::Reproduces(const StateTable& table) const {
  for (uint32_t state = 0; state < table.size(); ++state) {
    if (Entry(state) != table[state]) return false;
  }
  return true;
}

std::optional<StateHash> RecoverStateHash(const StateTable& table) {
  return Search(table).Extend(0, 0);
}

}  // namespace tierline
