// What a replay feeds the model: token ids and routing, recorded or generated.
#pragma once

#include <vector>

#include "io/trace.h"
#include "placement/routing.h"
#include "tools/command/replay_script.h"

namespace tierline {

class Workload {
 public:
  // `trace` may be null, and must outlive the workload.
  static absl::StatusOr<Workload> Make(const Script& script, int top_k, const Trace* trace,
                                       uint64_t seed);

  int top_k() const { return top_k_; }
  // Each is called for one position after another.
  int32_t TokenAt(int64_t position);
  std::span<const uint16_t> ExpertsAt(int64_t position, int expert_layer);

 private:
  Workload(int64_t vocabulary, int top_k, const Trace* trace, uint64_t seed)
      : vocabulary_(vocabulary), top_k_(top_k), trace_(trace), random_(seed) {}

  int64_t vocabulary_;
  int top_k_;
  const Trace* trace_;
  Random random_;
  std::vector<RoutingGenerator> generators_;
};

}  // namespace tierline
