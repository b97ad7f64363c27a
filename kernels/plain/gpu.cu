#include "kernels/gpu/codec_kernels.h"
#include "kernels/plain/codec.h"

namespace tierline::gpu {
namespace {

TIERLINE_DEVICE float FromBf16(uint16_t bits) { return __uint_as_float(uint32_t{bits} << 16); }
TIERLINE_DEVICE float FromF32(uint32_t bits) { return __uint_as_float(bits); }

template <class Bits, float (*kConvert)(Bits)>
struct PlainDecoder : Decoder {
  static constexpr int kBytes = sizeof(Bits);
  static constexpr bool kShortFloats = kBytes == 2;

  TIERLINE_DEVICE Floats Exact(Spot spot) const {
    const uint32_t col = spot.block * kGroupCols;
    const uint8_t* values = placed.parts[0] + (int64_t{spot.row} * cols + col) * kBytes;
    if (cols % kGroupCols != 0) {
      return FloatsFrom(
          [&](int i) { return col + i < cols ? kConvert(LoadAs<Bits>(values, i)) : 0.0F; });
    }
    std::array<Bytes, kBytes> words;
#pragma unroll
    for (int i = 0; i < kBytes; ++i) words[i] = AlignedBytesAt(values + 16 * i);
    return FloatsFrom([&](int i) {
      const int byte = i * kBytes;
      return kConvert(static_cast<Bits>(words[byte / 16][byte / 4 % 4] >> byte % 4 * 8));
    });
  }
};

}  // namespace

void AddPlainKernels(CodecTable& table) {
  table[&kF32] = KernelsOf<PlainDecoder<uint32_t, FromF32>>();
  table[&kF16] = KernelsOf<PlainDecoder<uint16_t, FromHalf>>();
  table[&kBf16] = KernelsOf<PlainDecoder<uint16_t, FromBf16>>();
}

}  // namespace tierline::gpu
