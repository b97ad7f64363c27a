// A host that keeps its arrays in VRAM and submits its calls to a stream.
#pragma once

#include "tests/runtime/host.h"

namespace tierline {

// Like the tiny model, with smaller dense matrices, which the stand-in for CUDA is slow at.
const std::filesystem::path& GpuModelPath();

// For one thread at a time.
class StreamHost : public Host {
 public:
  explicit StreamHost(const api::Settings& settings,
                      const std::filesystem::path& path = GpuModelPath(), Seams seams = {});
  StreamHost(std::initializer_list<api::Settings::value_type> settings)
      : StreamHost(api::Settings(settings)) {}

  // The copy lasts until the next Fetch.
  template <class T>
  T* Put(std::span<const T> values) const {
    T* copy = values.empty() ? nullptr : room_.Take<T>(std::ssize(values));
    if (copy != nullptr) gpu->Copy(stream, copy, values.data(), values.size_bytes());
    return copy;
  }
  // Joins, waits, and returns what tierline_check does.
  absl::Status Fetch(const float* from, std::span<float> to) const;

  std::unique_ptr<Gpu> gpu;
  Stream stream;

 protected:
  absl::Status CallMatmul(std::vector<tierline_product> products, std::span<const float> x,
                          int64_t cols, std::span<float> y) const override;
  absl::Status CallExperts(int layer, std::span<const float> x, std::span<const int32_t> experts,
                           std::span<const float> weights, std::span<float> y) const override;
  absl::Status CallRows(int32_t weight, std::span<const int64_t> rows,
                        std::span<float> y) const override;

 private:
  Arena vram_;
  mutable Scratch room_;
};

}  // namespace tierline
