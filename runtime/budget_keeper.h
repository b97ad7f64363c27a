// Changes a model's RAM budget while it runs.
#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>

#include "placement/ram_budget.h"
#include "runtime/device.h"

namespace tierline {

struct Model;

// Refuses a plan that would have the process killed.
absl::Status CheckFitsMachine(const RamBudget& budget, int64_t machine_bytes);

// Thread-safe.
class BudgetKeeper {
 public:
  // The device must outlive it.
  BudgetKeeper(Model& model, Device& device, int64_t machine_bytes);

  // Calls `changed` before any other change starts.
  absl::Status SetRam(int64_t bytes, absl::Duration timeout,
                      absl::FunctionRef<void(const RamBudget&)> changed);

 private:
  // Calls use(arena, begin, end) for the parts of this range of the cache in each of its arenas.
  void ForParts(int64_t begin, int64_t end,
                absl::FunctionRef<void(const Arena&, int64_t, int64_t)> use) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Model& model_;
  Device& device_;
  const int64_t machine_bytes_;
  CacheLimits limits_;

  absl::Mutex mutex_;
  RamBudget now_ ABSL_GUARDED_BY(mutex_);
  // Addresses for all that the cache could grow by, so that nothing has to move.
  Arena extension_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tierline
