// Writes a packed model on all cores, within a RAM budget, going on where a killed run stopped.
#pragma once

#include <absl/functional/function_ref.h>

#include "tools/pack/recipe.h"

namespace tierline {

struct PackRun {
  int threads;
  double share_resumed;
};

// The bytes depend on neither the threads, the budget, the CPU nor any interruption.
absl::StatusOr<PackRun> WritePacked(const Recipe& recipe, const PackSettings& settings,
                                    absl::FunctionRef<void(int64_t done, int64_t total)> progress);

}  // namespace tierline
