// Where each weight lives under a RAM budget. The runtime allocates exactly what a plan says.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "io/manifest.h"
#include "kernels/product.h"

namespace tierline {

enum class Tier : uint8_t { kRam, kNvme };
enum class FormChoice : uint8_t { kAuto, kPacked, kUnpacked };

struct PlanRequest {
  int64_t ram_bytes = 0;
  int64_t host_bytes = 0;  // The part of the budget that the host keeps for itself.
  int threads = 1;
  Arithmetic arithmetic;
  FormChoice form = FormChoice::kAuto;
  PerClass<std::optional<Tier>> pinned{};
};

// "Resident" means read at open and never evicted.
struct WeightPlan {
  int64_t resident_rows = 0;  // From row 0, of every matrix. For experts, all or none.
  bool side_data_resident = true;
  bool unpacked = false;  // Only if all rows are resident.
};

struct Plan {
  // Refuses a budget that cannot work, and names the smallest that can.
  static absl::StatusOr<Plan> Make(const Manifest& manifest, const PlanRequest& request);

  int64_t total_bytes() const;

  PlanRequest request;
  std::vector<WeightPlan> weights;  // Indexed like the manifest's.
  PerClass<int64_t> resident_bytes{};
  int64_t cache_bytes = 0;  // Experts, and whatever else is leased.
  int64_t stream_bytes =
      0;  // Bands of dense weights in transit; experts, if leases fill the cache.
  int64_t row_cache_bytes = 0;       // Rows of the table and the embedding.
  int64_t scratch_bytes = 0;         // An operation's intermediate values.
  int64_t thread_scratch_bytes = 0;  // For each thread.
  int64_t overhead_bytes = 0;        // Metadata, stacks, page tables, pages of buffered reads.
  int64_t least_ram_bytes = 0;       // The smallest budget that works.
};

// An operation takes at most this many (token, expert) pairs or table rows at once.
inline constexpr int64_t kMaxChunkItems = 1 << 15;

}  // namespace tierline
