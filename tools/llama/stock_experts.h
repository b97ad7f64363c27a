// A layer's experts of a stock type, on the host's own kernels.
#pragma once

#include <map>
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

// By an expert's type, rows, columns and tokens: whether the host's MUL_MAT gave the bits of its
// MUL_MAT_ID. For some types only the former has a kernel for batches, which is twice as fast.
using SameBits = std::map<std::array<int64_t, 4>, bool>;

// Each expert is multiplied where its lease has it.
std::unique_ptr<StockExperts> ExpertsInRam(tierline_model* model, Processor& cpu, int32_t layer,
                                           const ggml_tensor* ids, SameBits& same_bits);

}  // namespace tierline::llama
