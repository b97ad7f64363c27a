// The operations of tierline.h, which holds their contracts.
#pragma once

#include <optional>
#include <span>

#include "runtime/model.h"
#include "tierline/tierline.h"

namespace tierline {

struct ExpertsCall {
  int64_t y_floats() const { return width * (weights != nullptr ? 1 : top_k); }  // For a token.
  ExpertsCall Chunk(int64_t first, int64_t count) const {
    return {layer, x + first * width,       count,
            width, experts + first * top_k, weights != nullptr ? weights + first * top_k : nullptr,
            top_k, y + first * y_floats()};
  }

  int layer;
  const float* x;
  int64_t tokens;
  int64_t width;
  const int32_t* experts;
  const float* weights;
  int top_k;
  float* y;
};

// These check their arguments, and run on the processor that the plan chose. With a stream they
// are submitted to it.
absl::Status Matmul(Model& model, std::span<const tierline_product> products, const float* x,
                    int64_t tokens, int64_t cols, std::optional<Stream> stream = {});
absl::Status Experts(Model& model, const ExpertsCall& call, std::optional<Stream> stream = {});
absl::Status Rows(Model& model, int weight, std::span<const int64_t> rows, float* y,
                  std::optional<Stream> stream = {});

absl::Status RawRows(Model& model, int weight, std::span<const int64_t> rows, uint8_t* bytes);
absl::Status PrefetchExperts(Model& model, int layer, std::span<const int32_t> experts);
absl::Status PrefetchRows(Model& model, int weight, std::span<const int64_t> rows);
absl::Status NGramRows(const Model& model, std::span<const int32_t> tokens, int64_t context,
                       int64_t* rows);

// These take checked arguments.
absl::Status CpuMatmul(Model& model, std::span<const tierline_product> products, const float* x,
                       int64_t tokens, int64_t cols);
absl::Status CpuExperts(Model& model, const ExpertsCall& call);
// The same, without learning from the routing. Without weights, a slot whose id is -1 is skipped.
absl::Status ComputeExperts(Model& model, const ExpertsCall& call);

}  // namespace tierline
