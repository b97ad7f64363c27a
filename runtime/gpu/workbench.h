// Runs the GPU's kernels on matrices that are in RAM, to check or to time them.
#pragma once

#include <span>
#include <vector>

#include "runtime/gpu/launcher.h"

namespace tierline {

class Workbench {
 public:
  // Returns a block of VRAM that lasts as long as the workbench.
  using Allocator = std::function<Arena(int64_t bytes)>;

  Workbench(Gpu& gpu, Stream stream, bool exact, Allocator allocate)
      : gpu_(gpu), stream_(stream), launcher_(gpu, stream, exact), allocate_(std::move(allocate)) {}

  template <class T>
  T* Put(std::span<const T> values) {
    uint8_t* copy = allocate_(RoundUp(values.size_bytes(), gpu::kAlignment)).data();
    gpu_.Copy(stream_, copy, values.data(), values.size_bytes());
    return reinterpret_cast<T*>(copy);
  }
  // Its tables and rotation must outlive the workbench.
  Matrix Put(const Matrix& matrix) { return Put(matrix, 1)[0]; }
  std::vector<Matrix> Put(const Matrix& matrix, int64_t copies);
  absl::StatusOr<std::vector<float>> Get(const float* values, int64_t count);

  // Each takes matrices that have been Put, and returns what queues its work, any number of times.
  struct Job {
    std::function<void()> queue;
    const float* y;
    int64_t floats;
  };
  Job Multiply(const Matrix& matrix, std::span<const float> x);
  Job Rows(const Matrix& matrix, std::span<const int64_t> rows);
  // Without `weights`, one output per slot.
  Job Experts(std::span<const ExpertMatrices> experts, std::span<const float> x,
              std::span<const int32_t> ids, std::span<const float> weights, bool batch);

  absl::StatusOr<std::vector<float>> Run(const Job& job);

 private:
  float* Floats(int64_t count) { return reinterpret_cast<float*>(allocate_(4 * count).data()); }
  gpu::Alarms* Alarms() {
    return reinterpret_cast<gpu::Alarms*>(allocate_(sizeof(gpu::Alarms)).data());
  }

  Gpu& gpu_;
  Stream stream_;
  Launcher launcher_;
  Allocator allocate_;
};

}  // namespace tierline
