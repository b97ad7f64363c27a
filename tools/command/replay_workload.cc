#include "tools/command/replay_workload.h"

#include <cmath>

namespace tierline {

absl::StatusOr<Workload> Workload::Make(const Script& script, int top_k, const Trace* trace,
                                        uint64_t seed) {
  Random random(seed);
  TIERLINE_ASSIGN(Routing routing, Routing::Make(script.expert_counts, top_k, trace, 0, random));
  return Workload(script.vocabulary, trace, random, std::move(routing));
}

int32_t Workload::TokenAt(int64_t position) {
  if (trace_ != nullptr && !trace_->token_ids.empty())
    return static_cast<int32_t>(trace_->token_ids[position] % vocabulary_);
  // Zipf's law, as in text.
  return static_cast<int32_t>(std::pow(static_cast<double>(vocabulary_), random_.Uniform())) - 1;
}

}  // namespace tierline
