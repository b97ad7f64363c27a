// Where each weight lives under the budgets. The runtime allocates exactly what a plan says.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "io/manifest.h"
#include "placement/vram_plan.h"

namespace tierline {

// "Resident" means read at open and never evicted.
struct WeightPlan {
  int64_t resident_rows = 0;  // From row 0, of every matrix. For experts, all or none.
  bool side_data_resident = true;
  bool unpacked = false;  // Only if all rows are resident.
};

// The link is timed with up to this much.
inline constexpr int64_t kMostMeasuredBytes = 4 << 20;

// The pinned RAM that GPUs need.
struct MailboxPlan {
  int64_t moves(const VramPlan& vram) const;  // The most in one upload.
  int64_t bytes(const VramPlan& vram) const;

  int64_t exchange_bytes = 0;
  int64_t wave_experts = 0;  // Each of two buffers can stage this many.
};

// Rows of the n-gram table that come from the drive.
struct TableCachePlan {
  int64_t buffer_bytes() const { return RoundUp(row_bytes, kPageBytes) + kPageBytes; }
  int64_t arena_bytes() const {
    return RoundUp(buffers * buffer_bytes() + rows * row_bytes, kPageBytes);
  }
  int64_t total_bytes() const { return arena_bytes() + rows * kIndexBytes; }

  static constexpr int64_t kIndexBytes =
      96;  // For a row: its entry, in a map that grows, and its hint.
  int64_t row_bytes = 0;
  int64_t rows = 0;
  int64_t buffers = 0;  // Reads in flight.
};

inline constexpr int64_t kPageTableShare = 512;  // Bytes of memory to a byte of page tables.

// How far the RAM cache can shrink or grow after open.
struct CacheLimits {
  int64_t least_bytes = 0;
  int64_t most_bytes = 0;  // More could never be filled.
  int64_t smallest_unit = 1;
  int64_t most_units = 0;
  int64_t paid_units = 0;  // Whose bookkeeping is in the plan.
};

// Whether a weight's rows go through that cache.
bool IsTableRows(const Weight& weight);

struct Plan {
  // Refuses a budget that cannot work, and names the smallest that can.
  static absl::StatusOr<Plan> Make(const Footprints& footprints, const PlanRequest& request);

  int64_t total_bytes() const;  // Of RAM.
  // Whether operations take a layer's experts from the RAM cache.
  bool Caches(const ExpertLayer& layer) const {
    return weights[layer.weights[0]].resident_rows == 0 && !vram.resident[layer.weights[0]];
  }

  bool CachesExperts(const Manifest& manifest) const {
    return std::ranges::any_of(manifest.expert_layers,
                               [&](const auto& layer) { return Caches(layer.second); });
  }

  PlanRequest request;
  VramPlan vram;
  MailboxPlan mailbox;
  TableCachePlan table_cache;
  std::vector<WeightPlan> weights;  // In RAM. Indexed like the manifest's.
  PerClass<int64_t> resident_bytes{};
  int64_t cache_bytes = 0;  // Experts, and whatever else is leased.
  CacheLimits cache_limits;
  // Bands of dense weights in transit; experts, if leases fill the cache.
  int64_t stream_bytes = 0;
  int64_t row_cache_bytes = 0;       // Rows of other weights.
  int64_t scratch_bytes = 0;         // An operation's intermediate values.
  int64_t thread_scratch_bytes = 0;  // For each thread.
  int64_t overhead_bytes = 0;        // Metadata, stacks, page tables, pages of buffered reads.
  int64_t chunk_tokens = 0;          // Of a prompt, for which each expert is read once.
  int64_t least_ram_bytes = 0;       // The smallest budget that works.
};

}  // namespace tierline
