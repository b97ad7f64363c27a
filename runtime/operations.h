// The operations of tierline.h, which holds their contracts. Each checks its arguments.
#pragma once

#include <span>

#include "runtime/model.h"
#include "tierline/tierline.h"

namespace tierline {

absl::Status Matmul(Model& model, std::span<const tierline_product> products, const float* x,
                    int64_t tokens, int64_t cols);

struct ExpertsCall {
  int layer;
  const float* x;
  int64_t tokens;
  int64_t width;
  const int32_t* experts;
  const float* weights;
  int top_k;
  float* y;
};
absl::Status Experts(Model& model, const ExpertsCall& call);
absl::Status PrefetchExperts(Model& model, int layer, std::span<const int32_t> experts);

absl::Status Rows(Model& model, int weight, std::span<const int64_t> rows, float* y);
absl::Status RawRows(Model& model, int weight, std::span<const int64_t> rows, uint8_t* bytes);
absl::Status PrefetchRows(Model& model, int weight, std::span<const int64_t> rows);
absl::Status NGramRows(const Model& model, std::span<const int32_t> tokens, int64_t context,
                       int64_t* rows);

}  // namespace tierline
