// Turns products and expert calls into kernel launches on one stream.
//
// A Matrix here has its parts in VRAM, and its tables and declared rotation in RAM.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "kernels/gpu/arguments.h"
#include "runtime/gpu/gpu.h"
#include "runtime/scratch.h"

namespace tierline {

// A call with more tokens runs on tensor cores, whose sums round differently. The choice goes by
// the whole call, so that the size of its chunks cannot change a bit.
inline constexpr int64_t kMostRowKernelTokens = 16;

struct GpuTarget {
  Matrix matrix;
  float* y;
  int64_t rows;    // Of y.
  bool y_in_vram;  // Otherwise only whole vectors are written to it.
};

// Any of a layer's experts, by gpu::Role. Up has no codec where gate holds both.
using ExpertMatrices = std::array<Matrix, 3>;

struct GpuExpertsCall {
  const float* x;
  const int32_t* ids;
  const float* weights;  // May be null.
  float* y;
  int64_t tokens;
  int top_k;
  bool batch;
  const gpu::ExpertEntry* directory;
  int experts;
};

// For vectors of `length` entries.
gpu::Turn TurnOf(const Rotation& rotation, int64_t length);

class Launcher {
 public:
  // What the passes of one experts call share.
  struct ExpertWork {
    GpuExpertsCall call;
    gpu::Products products;
    std::array<const gpu::FormKernels*, 3> forms;
  };

  Launcher(Gpu& gpu, Stream stream, bool exact) : gpu_(gpu), stream_(stream), exact_(exact) {}

  // Copies a matrix's tables and rotation to VRAM, unless they are there. Call it before any use.
  void AddTables(const Matrix& matrix, absl::FunctionRef<uint8_t*(int64_t bytes)> allocate);
  gpu::ExpertEntry EntryOf(const ExpertMatrices& matrices, uint32_t stamp) const;

  // At most gpu::kMostOperands targets. x is tokens x cols.
  int64_t TokensThatFit(std::span<const GpuTarget> targets, int64_t scratch_bytes) const;
  void Multiply(std::span<const GpuTarget> targets, const float* x, int64_t tokens, int64_t cols,
                bool batch, Scratch scratch);

  // The caller keeps `extra_bytes` of the scratch memory for each token.
  int64_t TokensThatFit(const ExpertMatrices& shapes, int experts, int top_k, int64_t extra_bytes,
                        int64_t scratch_bytes) const;
  ExpertWork StartExperts(const ExpertMatrices& shapes, const GpuExpertsCall& call,
                          Scratch scratch);
  // Runs the experts whose entries have this stamp.
  void RunPass(ExpertWork& work, uint32_t stamp);
  // `cpu_slots` is null if the CPU ran none.
  void SumExperts(const ExpertWork& work, gpu::Alarms* alarms, bool host_may_fail,
                  const float* cpu_slots);

  void Gather(const Matrix& matrix, const int64_t* rows, int64_t count, float* y,
              gpu::Alarms* alarms);
  void Post(const gpu::Post& post);

 private:
  const gpu::CodecKernels& KernelsOf(const Codec* codec) const;
  const gpu::FormKernels& FormOf(const Matrix& matrix) const;
  gpu::Placed Place(const Matrix& matrix) const;
  gpu::Operand OperandOf(const Matrix& matrix) const;
  void LaunchVectors(const gpu::Kernel& kernel, gpu::Products call,
                     std::span<const gpu::Operand> operands, Side side);
  void LaunchProducts(gpu::Products call, std::span<const gpu::Operand> operands,
                      std::span<const gpu::FormKernels* const> forms, bool batch);

  Gpu& gpu_;
  Stream stream_;
  bool exact_;
  absl::flat_hash_map<const void*, const uint8_t*> copies_;  // By their address in RAM.
};

}  // namespace tierline
