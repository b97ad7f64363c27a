// One kernel on a GPU, rotations and quantising included, with weights that come from its memory.
#pragma once

#include "runtime/gpu/gpu.h"
#include "tools/benchmarks/kernel_case.h"

namespace tierline {

struct GpuRate {
  std::string what;  // The shape, and how many.
  double weights_per_second;
  double bytes_per_second;
};

// An expert's shape runs as whole experts, up to 480 in one call, each chosen by every token.
absl::StatusOr<GpuRate> TimeOnGpu(Gpu& gpu, Stream stream, const KernelCase& subject, bool exact,
                                  int tokens);

// Bytes read and written in a second, by a copy within VRAM.
absl::StatusOr<double> TimeGpuCopy(Gpu& gpu, Stream stream);

}  // namespace tierline
