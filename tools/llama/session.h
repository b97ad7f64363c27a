// An open model, and the running of the host's graphs with it.
#pragma once

#include <optional>
#include <thread>

#include "tools/llama/settings.h"
#include "tools/llama/vram_slots.h"

namespace tierline::llama {

// For one thread at a time.
class Session {
 public:
  // `gpu` may be null.
  Session(const std::string& path, const Settings& settings, ggml_backend_dev_t gpu);

  Weights& weights() { return weights_; }
  // `compute` is the backend's own function.
  ggml_status Compute(ggml_backend_t backend, Processor::Compute compute, ggml_cgraph* graph);

 private:
  using Nodes = std::span<ggml_tensor* const>;

  // Null for a node that the host runs.
  const Served* ServedBy(const ggml_tensor* node) const;
  // Each runs the first of the nodes and perhaps more, and returns how many.
  size_t Serve(Processor& on, const Served& weight, Nodes nodes);
  size_t ServeOwnExperts(Processor& on, int32_t layer, Nodes nodes);
  size_t ServeStockExperts(Processor& on, const Served& weight, Nodes nodes);
  void HintRouterInput(const Processor& on, int32_t layer, const ggml_tensor* input);

  int64_t slot_bytes_;
  Processor cpu_;
  std::optional<Processor> gpu_;
  api::Model model_;
  Weights weights_;
  SameBits same_bits_;
  std::optional<VramSlots> slots_;
  std::unique_ptr<StockExperts> experts_;     // Of the layer under way,
  const ggml_tensor* experts_ids_ = nullptr;  // which chose these.
  std::jthread stats_;
};

}  // namespace tierline::llama
