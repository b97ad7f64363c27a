// What a replay feeds the model: token ids and routing, recorded or generated.
#pragma once

#include "placement/routing.h"
#include "tools/command/replay_script.h"

namespace tierline {

class Workload {
 public:
  // `trace` may be null, and must outlive the workload.
  static absl::StatusOr<Workload> Make(const Script& script, int top_k, const Trace* trace,
                                       uint64_t seed);

  int top_k() const { return routing_.top_k(); }
  // Each is called for one position after another.
  int32_t TokenAt(int64_t position);
  std::span<const uint16_t> ExpertsAt(int64_t position, int expert_layer) {
    return routing_.ExpertsAt(position, expert_layer);
  }

 private:
  Workload(int64_t vocabulary, const Trace* trace, Random random, Routing routing)
      : vocabulary_(vocabulary), trace_(trace), random_(random), routing_(std::move(routing)) {}

  int64_t vocabulary_;
  const Trace* trace_;
  Random random_;
  Routing routing_;
};

}  // namespace tierline
