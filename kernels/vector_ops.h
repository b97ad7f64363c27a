// The vector arithmetic between matrix products.
#pragma once

#include <cstdint>

#include "kernels/isa.h"
#include "kernels/rotation.h"

namespace tierline {

struct VectorOps {
  // As RotateScalar.
  void (*rotate)(const Rotation&, Side, const float* in, int64_t size, float* out);
  // gate = silu(gate) * up.
  void (*swiglu)(float* gate, const float* up, int64_t size);
  // sum += factor * values.
  void (*add_scaled)(const float* values, float factor, int64_t size, float* sum);
  // Reads the bytes once, but for a few at the end, to measure the memory bandwidth that a kernel
  // could reach.
  uint64_t (*checksum)(const uint8_t* bytes, int64_t size);
};

TIERLINE_DECLARE_PER_ISA(VectorOps, kVectorOps);

const VectorOps& VectorOpsFor(Isa isa);

}  // namespace tierline
