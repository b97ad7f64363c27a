#include <algorithm>

#include "kernels/gpu/codec_kernels.h"
#include "kernels/mach2_experts/codec.h"
#include "kernels/mach2_tiles.h"

namespace tierline::gpu {
namespace {

// The rate is not a template parameter, because one launch runs experts of different rates.
template <bool kHashed>
struct ExpertDecoder : Decoder {
  static constexpr int kRowsInTile = 16;
  static constexpr int kZero = 8;

  static int Variant(const Matrix& matrix) {
    const auto& rates = *static_cast<const ExpertTables*>(matrix.tables);
    return std::ranges::all_of(rates, &ExpertRateTables::hashed) ? 1 : 0;
  }

  TIERLINE_DEVICE explicit ExpertDecoder(const Decoder& matrix)
      : Decoder(matrix),
        own_(reinterpret_cast<const ExpertRateTables*>(tables) + (placed.rate - kMinExpertRate)),
        multiplier_(own_->hash.multiplier),
        unit_(own_->unit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // A table's nibbles are already levels.
      levels_[i] =
          kHashed ? LoadAs<uint32_t>(own_->hash.levels.data(), i) : 0x03020100U + 0x04040404U * i;
    }
  }

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    const int rate = placed.rate;
    const uint32_t band = spot.row / 16;
    const auto tile = [&](int word) {
      return LoadAs<uint16_t>(BlockAt(kExpertCodes, {band, spot.block, 0}, 16, 8 * rate, 2 * word));
    };
    // The row's four states lie in four words.
    const int words = 4 * rate;
    const int bit = (spot.row & 15) * words;
    const int next = (bit >> 4) + 2;
    const uint32_t high = RingWindow(tile, words, bit >> 4);
    const uint32_t low = RingWindow(tile, words, next < words ? next : next - words);
    const uint64_t window = (uint64_t{high} << 32 | low) << (bit & 15);

    Bytes nibbles;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t state = __funnelshift_l(window & UINT32_MAX, window >> 32, i * rate) >> 16;
      nibbles[i] = kHashed ? HashNibbles(state, multiplier_) : __ldg(&own_->states[state]);
    }
    const auto wave = WaveIndex<uint32_t>(rows / 16, cols / 16, band + spot.block);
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
  uint32_t multiplier_;
  float unit_;
  Bytes levels_{};
};

}  // namespace

void AddMach2ExpertKernels(CodecTable& table) {
  table[&kMach2Experts] = KernelsOf<ExpertDecoder<false>, ExpertDecoder<true>>();
}

}  // namespace tierline::gpu
