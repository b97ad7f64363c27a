#include "runtime/gpu/open_gpus.h"

#include <algorithm>

#include "io/sizes.h"

namespace tierline {

absl::StatusOr<OpenedGpus> OpenedGpus::For(const Options& options) {
  // A GPU with nothing free makes its driver move memory to RAM, or fail the host's next launch.
  constexpr int64_t kLeftFree = 256 * kMiB;
  OpenedGpus opened;
  for (int ordinal = 0; ordinal < std::ssize(options.vram_bytes); ++ordinal) {
    const std::optional<int64_t> budget = options.vram_bytes[ordinal];
    if (budget == 0) continue;
    auto gpu = OpenGpu(ordinal);
    if (!budget && absl::IsUnimplemented(gpu.status())) continue;
    TIERLINE_TRY(WithContext("cannot use VRAM", gpu.status()));
    const int64_t free = (*gpu)->facts().free_bytes;
    opened.budgets.push_back(
        std::clamp<int64_t>(free - kLeftFree, 0, budget.value_or(free / 5 * 4)));
    opened.gpus.push_back(*std::move(gpu));
  }
  return opened;
}

}  // namespace tierline
