// Mach-2's head: five-bit codes, packed from the lowest bit up, with an F16 scale per 64.
// A weight is (code - 16) * scale.
#pragma once

#include "kernels/codec.h"

namespace tierline {

extern const Codec kMach2Head;

TIERLINE_DECLARE_PER_ISA(CpuKernel, kMach2HeadKernel);

}  // namespace tierline
