// The weight operations of one forward pass, in order, worked out from a model's names.
#pragma once

#include <cstdint>
#include <vector>

#include "io/status.h"
#include "tierline/tierline.h"

namespace tierline {

struct Step {
  enum class Kind : uint8_t { kEmbedding, kTable, kMatmul, kAttention, kExperts, kHead };

  Kind kind;
  // Matrices on one input. For experts, the down projection. For attention, the key matrix, and
  // then the indexer's if it is sparse.
  std::vector<int32_t> weights;
  int layer = -1;
};

struct Script {
  // Refuses a model with weights that only a host's kernels can multiply.
  static absl::StatusOr<Script> Of(const tierline_model* model);

  std::vector<Step> steps;
  std::vector<int> expert_counts;  // Of each layer that has experts, in order.
  int32_t table = -1;
  int64_t vocabulary = 1;
};

}  // namespace tierline
