// What another RAM budget means for a model that is already laid out: only its cache changes.
#pragma once

#include "placement/plan.h"

namespace tierline {

struct RamBudget {
  static RamBudget AtOpen(const Plan& plan);
  // Refuses a budget that cannot work, and names the smallest that can.
  absl::StatusOr<RamBudget> ChangedTo(int64_t bytes, const Plan& plan,
                                      const CacheLimits& limits) const;

  int64_t budget_bytes = 0;
  int64_t planned_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t kept_bytes = 0;  // Bookkeeping for the largest cache so far, beyond the plan's.
};

}  // namespace tierline
