#include "runtime/budget_keeper.h"

#include <absl/cleanup/cleanup.h>

#include "io/sizes.h"
#include "runtime/gpu/gpu_tier.h"

namespace tierline {

absl::Status CheckFitsMachine(const RamBudget& budget, int64_t machine_bytes) {
  if (budget.planned_bytes <= machine_bytes) return absl::OkStatus();
  return OverBudget(
      "a RAM budget of %s would have this model hold %s, but this machine or container has only %s",
      FormatSize(budget.budget_bytes), FormatSize(budget.planned_bytes), FormatSize(machine_bytes));
}

BudgetKeeper::BudgetKeeper(Model& model, Device& device, int64_t machine_bytes)
    : model_(model),
      device_(device),
      machine_bytes_(machine_bytes),
      limits_(model.plan.cache_limits),
      now_(RamBudget::AtOpen(model.plan)) {
  limits_.most_bytes = std::min(limits_.most_bytes, machine_bytes);
  // Uploads read pinned pages at times that only the GPU knows.
  if (model.gpus != nullptr && model.gpus->pinned_bytes() > 0)
    limits_.least_bytes = model.plan.cache_bytes;
}

void BudgetKeeper::ForParts(int64_t begin, int64_t end,
                            absl::FunctionRef<void(const Arena&, int64_t, int64_t)> use) const {
  for (const Arena& arena : {model_.store->cache().arena(), extension_}) {
    use(arena, std::clamp<int64_t>(begin, 0, arena.size()),
        std::clamp<int64_t>(end, 0, arena.size()));
    begin -= arena.size();
    end -= arena.size();
  }
}

absl::Status BudgetKeeper::SetRam(int64_t bytes, absl::Duration timeout,
                                  absl::FunctionRef<void(const RamBudget&)> changed) {
  const absl::MutexLock lock(&mutex_);
  const Plan& plan = model_.plan;
  UnitCache& cache = model_.store->cache();
  TIERLINE_ASSIGN(const RamBudget next, now_.ChangedTo(bytes, plan, limits_));
  TIERLINE_TRY(CheckFitsMachine(next, machine_bytes_));
  const bool extended = next.cache_bytes > plan.cache_bytes;
  if (extended && extension_.size() == 0) {
    TIERLINE_ASSIGN(extension_, device_.Allocate(limits_.most_bytes - plan.cache_bytes));
    cache.SetExtension(extension_);
  }
  const auto keep_only = [&](int64_t kept) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    ForParts(0, kept, [](const Arena& arena, int64_t, int64_t end) { arena.KeepOnly(end); });
  };
  const absl::Cleanup settle = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (now_.cache_bytes <= plan.cache_bytes) cache.SetExtension(extension_ = {});
    keep_only(now_.cache_bytes);
  };
  if (next.cache_bytes > now_.cache_bytes && plan.CachesExperts(model_.manifest)) {
    keep_only(next.cache_bytes);
    ForParts(now_.cache_bytes, next.cache_bytes,
             [](const Arena& arena, int64_t begin, int64_t end) {
               arena.Slice(begin, end - begin).Touch();
             });
  }
  TIERLINE_TRY(cache.Resize(next.cache_bytes, timeout));
  changed(now_ = next);
  return absl::OkStatus();
}

}  // namespace tierline
