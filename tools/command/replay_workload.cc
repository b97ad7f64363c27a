#include "tools/command/replay_workload.h"

#include <algorithm>
#include <cmath>

namespace tierline {

absl::StatusOr<Workload> Workload::Make(const Script& script, int top_k, const Trace* trace,
                                        uint64_t seed) {
  const std::vector<int>& counts = script.expert_counts;
  if (trace != nullptr) {
    const int fewest = counts.empty() ? 0 : std::ranges::min(counts);
    if (trace->layers != std::ssize(counts) || trace->experts > fewest) {
      return BadArgument(
          "the trace has %d layers of %d experts, and the model %d of %d; "
          "'tierline synth mach2 --like-trace TRACE -o FILE' makes one that fits",
          trace->layers, trace->experts, counts.size(), fewest);
    }
    return Workload(script.vocabulary, trace->top_k, trace, seed);
  }
  if (!counts.empty() && top_k == 0) {
    return BadFile(
        "the model does not say how many experts a token uses; add its config.json, or give "
        "--trace");
  }
  Workload workload(script.vocabulary, top_k, nullptr, seed);
  for (const int count : counts)
    workload.generators_.emplace_back(count, top_k, workload.random_.Next());
  return workload;
}

int32_t Workload::TokenAt(int64_t position) {
  if (trace_ != nullptr && !trace_->token_ids.empty())
    return static_cast<int32_t>(trace_->token_ids[position] % vocabulary_);
  // Zipf's law, as in text.
  return static_cast<int32_t>(std::pow(static_cast<double>(vocabulary_), random_.Uniform())) - 1;
}

std::span<const uint16_t> Workload::ExpertsAt(int64_t position, int expert_layer) {
  return trace_ != nullptr ? trace_->Chosen(position, expert_layer)
                           : generators_[expert_layer].Next();
}

}  // namespace tierline
