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

// Byte offsets within a block.
struct Q5KLayout {
  static constexpr int kScale = 0, kMinScale = 2, kFactors = 4, kHigh = 16, kLow = 48, kEnd = 176;
};
struct Q6KLayout {
  static constexpr int kLow = 0, kHigh = 128, kFactors = 192, kScale = 208, kEnd = 210;
};

TIERLINE_DECLARE_PER_ISA(CpuKernel, kQ80Kernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kIq4NlKernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kQ5KKernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kQ6KKernel);

}  // namespace tierline
