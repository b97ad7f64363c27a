#include "kernels/gpu/codec_kernels.h"
#include "kernels/mach2_embedding/codec.h"

namespace tierline::gpu {
namespace {

struct EmbeddingDecoder : Decoder {
  static constexpr int kBlockGroups = 4;
  static constexpr bool kShortFloats = true;

  TIERLINE_DEVICE Floats Exact(Spot spot) const {
    const auto nibbles = LoadAs<uint2>(BlockAt(0, spot, 64, 32), spot.part);
    const uint8_t* values = BlockAt(1, spot, 64, 32);
    return FloatsFrom(
        [&](int i) { return LoadBf16(values, (i < 8 ? nibbles.x : nibbles.y) >> i % 8 * 4 & 15); });
  }
};

}  // namespace

void AddMach2EmbeddingKernels(CodecTable& table) {
  table[&kMach2Embedding] = KernelsOf<EmbeddingDecoder>();
}

}  // namespace tierline::gpu
