#include "kernels/gpu/codec_kernels.h"
#include "kernels/mach2_head/codec.h"

namespace tierline::gpu {
namespace {

// The low 20 bits as four bytes.
TIERLINE_DEVICE uint32_t SpreadFives(uint32_t bits) {
  const uint32_t pairs = __byte_perm(bits, bits << 6, 0x7610);
  return (pairs & 0x001F001F) | (pairs << 3 & 0x1F001F00);
}

struct HeadDecoder : Decoder {
  static constexpr int kBlockGroups = 4;
  static constexpr int kZero = 16;

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    const auto words = EvenBytesAt<10>(BlockAt(0, spot, 64, 40, 10 * spot.part));
    return {{SpreadFives(words[0]), SpreadFives(__funnelshift_r(words[0], words[1], 20)),
             SpreadFives(words[1] >> 8), SpreadFives(__funnelshift_r(words[1], words[2], 28))},
            HalfAt(BlockAt(1, spot, 64, 2))};
  }
};

}  // namespace

void AddMach2HeadKernels(CodecTable& table) { table[&kMach2Head] = KernelsOf<HeadDecoder>(); }

}  // namespace tierline::gpu
