// A layer's experts of a stock type, on the host's own kernels.
#pragma once

#include <memory>
#include <span>

#include "tools/llama/weights.h"

namespace tierline::llama {

struct ExpertProduct {
  const ggml_tensor* node;  // A MUL_MAT_ID.
  const Served* weight;
};

// Lasts from a layer's first product to its last.
class StockExperts {
 public:
  virtual ~StockExperts() = default;

  // The products have one input.
  virtual void Multiply(std::span<const ExpertProduct> products) = 0;
};

// Each expert is multiplied where its lease has it.
std::unique_ptr<StockExperts> ExpertsInRam(tierline_model* model, Processor& cpu, int32_t layer,
                                           const ggml_tensor* ids);

}  // namespace tierline::llama
