// The stock GGUF block types that trellis models keep their other tensors in.
#pragma once

#include <array>

#include "kernels/codec.h"

namespace tierline {

// 32 weights: an F16 scale, then signed bytes.
extern const Codec kQ80;
// 32 weights: an F16 scale, then nibbles that index kIq4Levels; low nibbles are the first half.
extern const Codec kIq4Nl;
// 256 weights in groups of 32, each with a 6-bit scale and minimum.
extern const Codec kQ5K;
// 256 weights in groups of 16, each with an 8-bit scale.
extern const Codec kQ6K;

inline constexpr std::array<int8_t, 16> kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};

// Byte offsets within a block, and where a group's first weight has its low and its high bits.
struct Q5KLayout {
  static constexpr int kScale = 0, kMinScale = 2, kFactors = 4, kHigh = 16, kLow = 48, kEnd = 176;

  TIERLINE_INLINE static int LowByte(int group) { return kLow + group / 2 * 32; }
  TIERLINE_INLINE static int LowShift(int group) { return group % 2 * 4; }
  // Of the scale (0) or the minimum (1). The first four groups' are six low bits; the others take
  // the two bits that those leave.
  TIERLINE_INLINE static float Factor(const uint8_t* block, int group, int which) {
    const uint8_t* bytes = block + kFactors + group % 4;
    const int own = LoadAs<uint8_t>(bytes, which == 0 ? 0 : 4);
    return static_cast<float>(
        group < 4 ? own & 63 : (LoadAs<uint8_t>(bytes, 8) >> 4 * which & 15) | own >> 6 << 4);
  }
};
struct Q6KLayout {
  static constexpr int kLow = 0, kHigh = 128, kFactors = 192, kScale = 208, kEnd = 210;

  TIERLINE_INLINE static int LowByte(int group) { return kLow + group / 8 * 64 + group % 4 * 16; }
  TIERLINE_INLINE static int LowShift(int group) { return group / 4 % 2 * 4; }
  TIERLINE_INLINE static int HighByte(int group) { return kHigh + group / 8 * 32 + group % 2 * 16; }
  TIERLINE_INLINE static int HighShift(int group) { return group / 2 % 4 * 2; }
};

TIERLINE_DECLARE_PER_ISA(CpuKernel, kQ80Kernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kIq4NlKernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kQ5KKernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kQ6KKernel);

}  // namespace tierline
