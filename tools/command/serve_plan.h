// How `serve` shares the budgets between llama-server and Tierline.
#pragma once

#include "tools/command/host_memory.h"
#include "tools/command/scenario.h"

namespace tierline {

struct ServePlan {
  // Tries smaller micro-batches than that of `host`, unless it is fixed.
  static absl::StatusOr<ServePlan> Make(const Scenario& scenario, HostSettings host,
                                        bool fixed_micro_batch, bool may_leave_to_host);

  HostSettings host;
  HostMemory memory;
  std::optional<Outlook> tiered;  // Nothing for a model that is left to the host.
  bool on_gpu = false;
  bool may_repack = false;
  int64_t host_weight_bytes = 0;  // In VRAM, if there is a GPU.
  int64_t slot_bytes = 0;
};

}  // namespace tierline
