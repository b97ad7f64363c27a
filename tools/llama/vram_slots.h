// The VRAM cache for experts of stock types: tensors of the host's with a slot for each expert.
#pragma once

#include <map>

#include "tools/llama/stock_experts.h"

namespace tierline::llama {

class VramSlots {
 public:
  VramSlots(tierline_model* model, const Weights& weights, Processor& gpu, int64_t bytes);

  std::unique_ptr<StockExperts> ExpertsOf(int32_t layer, const ggml_tensor* ids);

 private:
  class Layer;
  // For layers whose experts have the same types and shapes.
  struct Pool {
    int32_t count = 0;
    api::Slots slots;
    std::map<int32_t, ggml_tensor*> by_role;
  };

  tierline_model* model_;
  Processor& gpu_;
  ggml_context_ptr tensors_;
  ggml_backend_buffer_ptr buffer_;
  std::map<std::string, Pool> pools_;
  std::map<int32_t, Pool*> pool_of_layer_;
};

}  // namespace tierline::llama
