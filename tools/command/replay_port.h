// Where a replay's arrays live and how it makes its calls: blocking, or on a CUDA stream.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>
#include <vector>

#include "runtime/gpu/gpu.h"
#include "tierline/tierline.h"

namespace tierline {

// Inputs are windows into one random vector, at any of this many offsets.
inline constexpr int64_t kInputOffsets = 4096;

class Port {
 public:
  // The most floats in or out of one call, and all that a port holds of RAM and of VRAM.
  static int64_t CallFloats(int64_t pass_tokens) { return (512 << 10) + pass_tokens * (8 << 10); }
  static int64_t RamBytes(int64_t pass_tokens);
  static int64_t VramBytes(int64_t pass_tokens, bool with_kv);

  virtual ~Port() = default;

  // `calls` makes one forward pass through the functions below, with the same shapes for each pass
  // of one token.
  virtual absl::Status Pass(int64_t tokens, absl::FunctionRef<absl::Status()> calls) = 0;
  // Each product's `y` is left to the port.
  virtual absl::Status Matmul(std::span<tierline_product> products, int64_t input_offset,
                              int64_t tokens, int64_t cols) = 0;
  virtual absl::Status Experts(int32_t layer, int64_t input_offset, int64_t tokens, int64_t width,
                               std::span<const int32_t> experts,
                               std::span<const float> weights) = 0;
  virtual absl::Status Rows(int32_t weight, std::span<const int64_t> rows, int64_t cols) = 0;
  virtual absl::Status Append(tierline_sequence* sequence, int32_t lane, int64_t input_offset,
                              int64_t rows) = 0;
  virtual absl::Status Gather(tierline_sequence* sequence, int32_t lane,
                              std::span<const int64_t> blocks, int64_t block_floats) = 0;

  uint64_t digest = 0;         // Of every output.
  double untimed_seconds = 0;  // Spent on fetching outputs from a GPU to digest them.
};

std::unique_ptr<Port> MakeCpuPort(tierline_model* model, std::vector<float> inputs);
// Decoding is one graph, captured once and replayed for each token.
absl::StatusOr<std::unique_ptr<Port>> MakeGpuPort(tierline_model* model, Gpu& gpu,
                                                  std::span<const float> inputs,
                                                  int64_t pass_tokens, bool with_kv);

}  // namespace tierline
