#include "kernels/gpu/codec_kernels.h"
#include "kernels/q4g128/codec.h"

namespace tierline::gpu {
namespace {

struct Q4G128Decoder : Decoder {
  static constexpr int kBlockGroups = 8;
  static constexpr int kZero = 7;

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    const auto nibbles = LoadAs<uint2>(BlockAt(0, spot, 128, 64), spot.part);
    const auto spread = [](uint32_t word, uint32_t order) {
      return __byte_perm(FieldOfBytes(word, 0, 4), FieldOfBytes(word, 4, 4), order);
    };
    return {{spread(nibbles.x, 0x5140), spread(nibbles.x, 0x7362), spread(nibbles.y, 0x5140),
             spread(nibbles.y, 0x7362)},
            LoadAs<float>(BlockAt(1, spot, 128, 4))};
  }
};

}  // namespace

void AddQ4G128Kernels(CodecTable& table) { table[&kQ4G128] = KernelsOf<Q4G128Decoder>(); }

}  // namespace tierline::gpu
