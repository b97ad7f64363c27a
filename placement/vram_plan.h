// What lives in each GPU's memory. RAM and the drive take the rest.
#pragma once

#include <map>
#include <vector>

#include "placement/footprints.h"

namespace tierline {

// What checking the kernels takes at open, of VRAM and of RAM.
inline constexpr int64_t kSelfCheckBytes = 8 << 20;

struct GpuPlan {
  int64_t slab_bytes() const { return resident_bytes + scratch_bytes + kv_bytes; }
  // With what the driver takes for the kernels, and its rounding.
  int64_t total_bytes() const;

  int64_t resident_bytes = 0;  // Weights, codec tables and directories of experts.
  int64_t scratch_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t cache_bytes = 0;  // Zero if all its experts are resident.
};

struct VramPlan {
  // Refuses a budget that cannot work, and names the smallest that can.
  static absl::StatusOr<VramPlan> Make(const Footprints& footprints, const PlanRequest& request);

  // The GPU that runs a layer's experts, or -1.
  int HomeOf(int layer) const;
  // The same GPU under another budget. Only its cache changes.
  absl::StatusOr<GpuPlan> WithBudget(int gpu, int64_t bytes, int64_t host_bytes,
                                     const Manifest& manifest) const;
  bool has_cache() const { return most_wave_experts > 0; }

  std::vector<GpuPlan> gpus;
  std::vector<bool> resident;  // By weight. Any but experts are on the first GPU.
  std::map<int, int> homes;    // A layer has one GPU, so that its call crosses to at most one.
  PerClass<int64_t> resident_bytes{};
  std::vector<int64_t> least_bytes;  // The smallest budget that works, for each GPU.
  int64_t largest_expert = 0;
  int most_experts = 0;                   // In a layer.
  int most_wave_experts = 0;              // That every cache can lend room for, twice over.
  int64_t chunk_tokens = kMaxChunkItems;  // About what every scratch memory holds.
};

// The room for a part, a matrix and an expert in VRAM.
int64_t VramPartBytes(const Weight& weight, int index, int part);
int64_t VramMatrixBytes(const Weight& weight, int index);
int64_t VramExpertBytes(const Manifest& manifest, int layer, int expert);

// Bounds the scratch memory that one token's call takes, in VRAM or on its way there.
int64_t OneTokenBytes(const Manifest& manifest);

}  // namespace tierline
