// Mach-2's routed experts: a trellis whose 16-bit states each give four small integers.
//   W = diag(sv) H P H diag(su),   P = unit * wave scale * integer
#pragma once

#include <array>
#include <cstdint>

#include "kernels/codec.h"
#include "kernels/mach2_experts/state_hash.h"

namespace tierline {

extern const Codec kMach2Experts;

inline constexpr int kMinExpertRate = 4;
inline constexpr int kExpertRates = 5;

enum ExpertPart : uint8_t { kExpertCodes, kExpertInputScales, kExpertOutputScales, kExpertWaves };

struct ExpertRateTables {
  StateTable states;
  StateHash hash;
  bool hashed;  // The hash reproduces every state.
  float unit;
};
using ExpertTables = std::array<ExpertRateTables, kExpertRates>;

TIERLINE_INLINE const ExpertRateTables& RateTables(const Matrix& matrix) {
  return (*static_cast<const ExpertTables*>(matrix.tables))[matrix.shape.rate - kMinExpertRate];
}

// Which scale the tiles on an anti-diagonal share. One slot is never used.
template <class Index>
TIERLINE_INLINE Index WaveIndex(Index bands, Index tiles, Index diagonal) {
  return bands + tiles - diagonal - (diagonal < tiles ? 1 : 2);
}

using KernelsByRate = std::array<CpuKernel, kExpertRates>;
TIERLINE_DECLARE_PER_ISA(KernelsByRate, kHashedExpertKernels);
TIERLINE_DECLARE_PER_ISA(KernelsByRate, kTableExpertKernels);

}  // namespace tierline
