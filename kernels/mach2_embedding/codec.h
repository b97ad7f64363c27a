// Mach-2's embedding: nibbles, low one first, that index 16 BF16 values kept per 64 columns.
#pragma once

#include "kernels/codec.h"

namespace tierline {

extern const Codec kMach2Embedding;

}  // namespace tierline
