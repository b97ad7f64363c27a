// Q4G128: four-bit codes, the first of a byte in its low nibble, with an F32 scale per 128.
// A weight is (code - 7) * scale.
#pragma once

#include "kernels/codec.h"

namespace tierline {

extern const Codec kQ4G128;

TIERLINE_DECLARE_PER_ISA(CpuKernel, kQ4G128Kernel);

// Encodes `count` finite values, a multiple of 128, into count / 2 bytes and count / 128 scales.
// Ties round to even. A group of zeros gets the scale 0.
void EncodeQ4G128(const float* values, int64_t count, uint8_t* codes, float* scales);

}  // namespace tierline
