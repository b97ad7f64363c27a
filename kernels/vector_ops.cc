#include "kernels/vector_ops.h"

#include <cmath>

#include "kernels/numbers.h"

namespace tierline {
namespace {

void SwiGlu(float* gate, const float* up, int64_t size) {
  for (int64_t i = 0; i < size; ++i) gate[i] = gate[i] / (1 + std::exp(-gate[i])) * up[i];
}

void AddScaled(const float* values, float factor, int64_t size, float* sum) {
  for (int64_t i = 0; i < size; ++i) sum[i] += factor * values[i];
}

uint64_t Checksum(const uint8_t* bytes, int64_t size) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < size / 8; ++i) sum += LoadAs<uint64_t>(bytes, i);
  return sum;
}

constexpr VectorOps kScalarOps{RotateScalar, SwiGlu, AddScaled, Checksum};

}  // namespace

const VectorOps& VectorOpsFor(Isa isa) {
  return isa == Isa::kScalar ? kScalarOps : *ForIsa(kVectorOpsPerIsa, isa);
}

}  // namespace tierline
