#pragma once

#include <span>

#include "runtime/options.h"
#include "tools/benchmarks/kernel_case.h"
#include "tools/command/terminal.h"

namespace tierline {

// On the first GPU that the options name. Null if there is none.
absl::StatusOr<Json> TimeGpuKernels(const Options& options, std::span<const KernelCase> cases,
                                    std::span<const int> token_counts);

}  // namespace tierline
