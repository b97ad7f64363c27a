// F32, F16 and BF16. Their products always keep activations in F32.
#pragma once

#include "kernels/codec.h"

namespace tierline {

extern const Codec kF32;
extern const Codec kF16;
extern const Codec kBf16;

TIERLINE_DECLARE_PER_ISA(CpuKernel, kF32Kernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kF16Kernel);
TIERLINE_DECLARE_PER_ISA(CpuKernel, kBf16Kernel);

}  // namespace tierline
