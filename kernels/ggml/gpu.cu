#include <bit>

#include "kernels/ggml/codec.h"
#include "kernels/gpu/codec_kernels.h"

namespace tierline::gpu {
namespace {

// Four bits of each low byte, under `high_bits` of each high byte.
TIERLINE_DEVICE Bytes JoinFields(const Bytes& low, int low_shift, const Bytes& high, int high_shift,
                                 int high_bits) {
  Bytes joined;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    joined[i] = FieldOfBytes(low[i], low_shift, 4) | FieldOfBytes(high[i], high_shift, high_bits)
                                                         << 4;
  return joined;
}

struct Q80Decoder : Decoder {
  static constexpr int kBlockGroups = 2;

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    const uint8_t* block = BlockAt(0, spot, 32, 34);
    return {EvenBytesAt(block + 2 + 16 * spot.part), HalfAt(block)};
  }
};

struct Iq4NlDecoder : Decoder {
  static constexpr int kBlockGroups = 2;

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    constexpr auto kLevels = std::bit_cast<Bytes>(kIq4Levels);
    const uint8_t* block = BlockAt(0, spot, 32, 18);
    Codes codes{EvenBytesAt(block + 2), HalfAt(block)};
#pragma unroll
    for (uint32_t& word : codes.bytes) {
      const uint32_t apart = FieldOfBytes(word, 4 * spot.part, 4);
      const uint32_t nibbles = __byte_perm(apart | apart >> 4, 0, 0x4420);
      word = __byte_perm(__byte_perm(kLevels[0], kLevels[1], nibbles & 0x7777),
                         __byte_perm(kLevels[2], kLevels[3], nibbles & 0x7777),
                         0x3210 | (nibbles >> 1 & 0x4444));
    }
    return codes;
  }
};

struct Q5KDecoder : Decoder {
  static constexpr int kBlockGroups = 16;
  static constexpr bool kHasMin = true;

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    using L = Q5KLayout;
    const uint8_t* block = BlockAt(0, spot, 256, L::kEnd);
    const int group = spot.part / 2;
    const int half = spot.part % 2 * 16;
    return {JoinFields(AlignedBytesAt(block + L::LowByte(group) + half), L::LowShift(group),
                       AlignedBytesAt(block + L::kHigh + half), group, 1),
            HalfAt(block + L::kScale) * L::Factor(block, group, 0),
            HalfAt(block + L::kMinScale) * L::Factor(block, group, 1)};
  }
};

struct Q6KDecoder : Decoder {
  static constexpr int kBlockGroups = 16;
  static constexpr int kZero = 32;

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    using L = Q6KLayout;
    const uint8_t* block = BlockAt(0, spot, 256, L::kEnd);
    return {JoinFields(EvenBytesAt(block + L::LowByte(spot.part)), L::LowShift(spot.part),
                       EvenBytesAt(block + L::HighByte(spot.part)), L::HighShift(spot.part), 2),
            HalfAt(block + L::kScale) *
                static_cast<float>(LoadAs<int8_t>(block + L::kFactors, spot.part))};
  }
};

}  // namespace

void AddGgmlKernels(CodecTable& table) {
  table[&kQ80] = KernelsOf<Q80Decoder>();
  table[&kIq4Nl] = KernelsOf<Iq4NlDecoder>();
  table[&kQ5K] = KernelsOf<Q5KDecoder>();
  table[&kQ6K] = KernelsOf<Q6KDecoder>();
}

}  // namespace tierline::gpu
