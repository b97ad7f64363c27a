// The GPUs that a model's options ask for.
#pragma once

#include <memory>
#include <vector>

#include "runtime/gpu/gpu.h"
#include "runtime/options.h"

namespace tierline {

struct OpenedGpus {
  static absl::StatusOr<OpenedGpus> For(const Options& options);

  std::vector<std::unique_ptr<Gpu>> gpus;
  std::vector<int64_t> budgets;
};

}  // namespace tierline
