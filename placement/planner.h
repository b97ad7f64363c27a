// Searches for the choices that make a token fastest, by laying out plans and costing them.
#pragma once

#include <vector>

#include "placement/passes.h"

namespace tierline {

// One point of the search.
struct Candidate {
  static constexpr int kKvHalvings = 3;  // The store cannot track more than that leaves outside.

  Choices choices;
  // RAM and VRAM hold the KV store's bytes halved so many times. One more leaves VRAM none.
  int kv_ram_halvings = 0;
  int kv_vram_halvings = kKvHalvings + 1;
};

// A plan, and what to expect of it at full context.
struct Outlook {
  double decode_tok_s() const { return decode_tokens / decode.total(); }
  double prefill_tok_s() const { return prefill_tokens / prefill.total(); }

  Plan plan;  // Its request has the choices, and what the host and the KV store need.
  KvPlan kv;
  PassTime decode;
  double decode_tokens = 1;  // That a pass yields, over all sequences.
  PassTime prefill;
  double prefill_tokens = 1;
  double cached_in_vram = 0;  // Shares of the experts,
  double cached_in_ram = 0;
  double vram_miss_rate = 0;  // and of their uses.
  double ram_miss_rate = 0;
};

struct LeastBudgets {
  int64_t ram_bytes = 0;
  std::vector<int64_t> vram_bytes;
};

class Planner {
 public:
  // The manifest must outlive the planner. Requests must have the same arithmetic. A trace changes
  // what is expected and never what is chosen, since the runtime plans without one.
  Planner(const Manifest& manifest, Arithmetic arithmetic, const Trace* trace = nullptr,
          GpuKernels kernels = GpuKernels::kOwn);

  // Refuses budgets that cannot work.
  absl::StatusOr<Outlook> Best(const PlanRequest& request, const Usage& usage,
                               const Hardware& hardware) const;
  absl::StatusOr<Outlook> Evaluate(const PlanRequest& request, const Usage& usage,
                                   const Hardware& hardware, const Candidate& candidate) const {
    return Evaluate(request, usage, hardware, candidate, generated_);
  }
  absl::StatusOr<LeastBudgets> Least(PlanRequest request, const Usage& usage,
                                     const Hardware& hardware) const;

  const Footprints& footprints() const { return footprints_; }
  const Attention& attention() const { return attention_; }

 private:
  absl::StatusOr<Outlook> Evaluate(PlanRequest request, const Usage& usage,
                                   const Hardware& hardware, const Candidate& candidate,
                                   const Locality& locality) const;

  Footprints footprints_;
  Attention attention_;
  Locality generated_;
  std::optional<Locality> recorded_;
};

}  // namespace tierline
