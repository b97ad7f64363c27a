// The host's tensors that are in Tierline's buffer. Each is either held, so that the host's kernels
// find it at its address, or served, so that the plug-in runs the nodes that use it, or both.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "tierline/tierline.hpp"
#include "tools/llama/processor.h"

namespace tierline::llama {

// Mach-2's coded matrices keep the value heads of each key head together. The host tiles them.
struct ValueHeads {
  int64_t first = 0;  // Rows before them.
  int64_t width = 0;  // Of one; 0 if the matrix has none.
  int64_t keys = 0;
  int64_t per_key = 0;
  bool in_columns = false;
};

struct Served {
  int32_t id;
  const tierline_weight_info* info;
  bool is_foreign;     // The host's type for it is a pretence.
  bool is_readable;    // Its address holds its bytes, for a node that the plug-in does not run.
  bool is_multiplied;  // By Tierline's kernels.
  ValueHeads heads;
};

class Weights {
 public:
  // `gpu` is null unless the host computes on one.
  Weights(tierline_model* model, bool stand_in, Processor* gpu);

  // Takes a tensor whose data is in the host's mapping of its file.
  void Adopt(ggml_tensor* tensor);
  const Served* Find(const ggml_tensor* tensor) const;
  const std::unordered_map<const ggml_tensor*, Served>& served() const { return served_; }

 private:
  const tierline_weight_info& Info(int32_t id) const {
    return *tierline_describe_weight(model_, id);
  }
  const tierline_weight_info& Sibling(const tierline_weight_info& of, const char* name) const;
  ValueHeads HeadsOf(const tierline_weight_info& info) const;
  const tierline_view& FirstView(api::Lease lease, int32_t id);

  void Hold(ggml_tensor* tensor, int32_t id);
  bool HoldExperts(ggml_tensor* tensor, int32_t id);
  void HoldMapped(ggml_tensor* tensor);
  void MoveToGpu(ggml_tensor* tensor);

  tierline_model* model_;
  bool stand_in_;
  Processor* gpu_;
  std::unordered_map<std::string, int32_t> ids_;  // By stock name.
  bool has_head_ = false;
  bool has_own_types_ = false;
  bool experts_are_resident_ = false;
  std::vector<bool> adopted_;
  std::unordered_map<const ggml_tensor*, Served> served_;
  std::vector<api::Lease> leases_;
  std::deque<std::vector<char>> transposed_;
  std::vector<ggml_backend_buffer_ptr> in_vram_;
};

}  // namespace tierline::llama
