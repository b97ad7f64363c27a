#include "kernels/gpu/codec_kernels.h"
#include "kernels/mach2_experts/codec.h"
#include "kernels/mach2_tiles.h"

namespace tierline::gpu {
namespace {

// The rate is not a template parameter, because one launch runs experts of different rates.
struct ExpertDecoder : Decoder {
  static constexpr int kRowsInTile = 16;
  static constexpr int kZero = 8;

  TIERLINE_DEVICE explicit ExpertDecoder(const Decoder& matrix)
      : Decoder(matrix),
        own_(reinterpret_cast<const ExpertRateTables*>(tables) + (placed.rate - kMinExpertRate)),
        hashed_(own_->hashed),
        multiplier_(own_->hash.multiplier),
        unit_(own_->unit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // A table's nibbles are already levels.
      levels_[i] =
          hashed_ ? LoadAs<uint32_t>(own_->hash.levels.data(), i) : 0x03020100U + 0x04040404U * i;
    }
  }

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    const int rate = placed.rate;
    const int tiles = cols >> 4;
    const int band = spot.row >> 4;
    const uint8_t* tile =
        placed.parts[kExpertCodes] + int64_t{band} * (tiles * 8 * rate) + spot.block * 8 * rate;
    // The row's four states lie in four words.
    const int words = 4 * rate;
    const int bit = (spot.row & 15) * words;
    const int next = (bit >> 4) + 2;
    const uint32_t high = TileWindow(tile, words, bit >> 4);
    const uint32_t low = TileWindow(tile, words, next < words ? next : next - words);
    const uint64_t window = (uint64_t{high} << 32 | low) << (bit & 15);

    Bytes nibbles;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      nibbles[i] = __funnelshift_l(window & UINT32_MAX, window >> 32, i * rate) >> 16;
    if (hashed_) {
#pragma unroll
      for (uint32_t& state : nibbles) state = HashNibbles(state, multiplier_);
    } else {
#pragma unroll
      for (uint32_t& state : nibbles) state = __ldg(&own_->states[state]);
    }
    const auto wave = static_cast<int>(WaveIndex(rows >> 4, tiles, band + spot.block));
    return {{Levels(nibbles[0]), Levels(nibbles[1]), Levels(nibbles[2]), Levels(nibbles[3])},
            unit_ * LoadAs<float>(placed.parts[kExpertWaves], wave)};
  }

 private:
  // No level has its top bit set, so the half that a nibble does not point into gives zero.
  TIERLINE_DEVICE uint32_t Levels(uint32_t nibbles) const {
    return PermuteOrSign(levels_[0], levels_[1], nibbles) |
           PermuteOrSign(levels_[2], levels_[3], nibbles ^ 0x8888);
  }

  const ExpertRateTables* own_;
  bool hashed_;
  uint32_t multiplier_;
  float unit_;
  Bytes levels_{};
};

}  // namespace

void AddMach2ExpertKernels(CodecTable& table) {
  table[&kMach2Experts] = KernelsOf<ExpertDecoder>();
}

}  // namespace tierline::gpu
