// Which experts that missed VRAM are worth uploading, and which the CPU runs where they lie.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tierline {

// All in seconds.
struct SplitRates {
  double upload_byte = 0;
  double gpu_pass = 0;    // From the end of the uploads to the outputs.
  double handoff = 0;     // To a host thread and back.
  double cpu_weight = 0;  // For one token, on all threads. Zero until the CPU has run an expert.

  // `work` is the sum of CpuWork over the experts that took `seconds`.
  void LearnCpu(double work, double seconds);
};

struct Miss {
  int64_t bytes;
  int64_t weights;
  int tokens;
  double reuses;  // The hits that it should bring, once uploaded.
};

// For Miss::reuses. A prompt's uploads are kept only in free room.
double ReusesOfUpload(bool in_free_room, bool may_evict, double uses_per_token);

// In weights times one token. Further tokens are cheaper, since they share the decoding.
double CpuWork(const Miss& miss);

// Minimises the time until both processors are done, less what the later hits will save.
std::vector<bool> ChooseUploads(std::span<const Miss> misses, const SplitRates& rates);

}  // namespace tierline
