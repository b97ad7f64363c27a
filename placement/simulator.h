// Plays a workload through the runtime's own ledgers and policies, with no weights. Nothing is read
// ahead of routing, and times are the cost model's, for the counts that came about.
#pragma once

#include <absl/functional/function_ref.h>

#include "placement/planner.h"
#include "placement/sim_caches.h"

namespace tierline {

// A host gives a prompt to the library in passes of at most this many tokens.
inline constexpr int64_t kMostPassTokens = 2048;

// Each sequence's prompt, one after another, and then all of them decode together.
struct SimWorkload {
  int64_t prompt = 0;
  int64_t tokens = 0;
  uint64_t seed = 1;
};

// A stretch of a run.
struct SimSpan {
  void Add(const SimSpan& other);

  int64_t tokens = 0;
  ExpertCounters experts;
  PassTime time;
};

struct SimSample {
  bool prompt = false;
  SimSpan span;  // Since the sample before.
  int64_t vram_bytes = 0;
  int64_t ram_bytes = 0;
  int64_t spilled_kv_bytes = 0;
};

struct SimResult {
  SimSpan prefill;
  SimSpan warm_up;  // The first third of decoding.
  SimSpan decode;
  std::vector<SimSample> samples;
};

absl::StatusOr<SimResult> Simulate(const Planner& planner, const Outlook& outlook,
                                   const Usage& usage, const Hardware& hardware,
                                   const SimWorkload& workload,
                                   absl::FunctionRef<void(int64_t done, int64_t total)> progress);

}  // namespace tierline
