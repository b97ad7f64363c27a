#include "placement/ram_budget.h"

#include "io/sizes.h"
#include "policies/ledger.h"

namespace tierline {

RamBudget RamBudget::AtOpen(const Plan& plan) {
  return {plan.request.ram_bytes, plan.total_bytes(), plan.cache_bytes};
}

absl::StatusOr<RamBudget> RamBudget::ChangedTo(int64_t bytes, const Plan& plan,
                                               const CacheLimits& limits) const {
  const int64_t fixed = plan.total_bytes() - plan.cache_bytes;
  const int64_t room = bytes - plan.request.host_bytes - fixed;
  if (room - kept_bytes < limits.least_bytes) {
    return OverBudget(
        "a RAM budget of %s cannot hold what this model keeps from its opening; the smallest that "
        "can is %d MiB. To go lower, open it with less and then raise the budget",
        FormatSize(bytes), CeilDiv(bytes - room + kept_bytes + limits.least_bytes, kMiB));
  }
  const auto whole_pages = [](int64_t some) { return some / kPageBytes * kPageBytes; };

  const int64_t page_tables = (limits.most_bytes - plan.cache_bytes) / kPageTableShare;
  const int64_t units = std::min(room / limits.smallest_unit, limits.most_units);
  const int64_t kept = std::max(kept_bytes, (units - limits.paid_units) * Ledger::kBytesPerUnit);
  const int64_t grown = whole_pages(std::min(room - kept - page_tables, limits.most_bytes));
  if (grown > plan.cache_bytes)
    return RamBudget{bytes, fixed + grown + kept + page_tables, grown, kept};
  const int64_t cache = whole_pages(std::min(room - kept_bytes, plan.cache_bytes));
  return RamBudget{bytes, fixed + cache + kept_bytes, cache, kept_bytes};
}

}  // namespace tierline
