// One of the host's own devices, as something to run graphs on: the host's, and small ones of ours.
#pragma once

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>

#include <array>
#include <span>
#include <vector>

#include "tierline/tierline.h"

namespace tierline::llama {

// Memory of the device's. `buffer` may be null on the CPU.
struct Place {
  static Place Of(const ggml_tensor* tensor) { return {tensor->data, tensor->buffer}; }
  Place operator+(size_t bytes) const { return {static_cast<char*>(data) + bytes, buffer}; }

  void* data;
  ggml_backend_buffer_t buffer = nullptr;
};

// Each keeps its contents until it is asked for again.
enum class Spare : uint8_t { kInput, kOutput, kIds };

class Processor {
 public:
  using Compute = decltype(ggml_backend_i::graph_compute);
  using Extents = std::array<int64_t, 4>;

  explicit Processor(ggml_backend_dev_t device);

  bool is_gpu() const { return ggml_backend_dev_type(device_) != GGML_BACKEND_DEVICE_TYPE_CPU; }
  ggml_backend_buffer_type_t memory() const { return ggml_backend_dev_buffer_type(device_); }
  ggml_backend_t backend() const { return backend_; }
  // Each of the host's contexts has a backend of its own.
  void Use(ggml_backend_t backend, Compute compute);

  void Forward(const ggml_cgraph& graph, int first, int end);

  // A graph of ours: make its nodes in context(), queue them, and run them.
  ggml_context* context() const { return context_.get(); }
  ggml_tensor* Tensor(Place place, ggml_type type, const Extents& sizes) const;
  ggml_tensor* Strided(Place place, ggml_type type, const Extents& sizes,
                       std::span<const size_t, 4> strides) const;
  // The same memory, without the history.
  ggml_tensor* Alias(const ggml_tensor* tensor) const;
  // `place` is where the result goes, unless the node writes into one of its sources.
  ggml_tensor* Queue(ggml_tensor* node, Place place = {});
  void Run();

  Place Room(Spare spare, size_t bytes);
  // A contiguous copy.
  Place Copy(const ggml_tensor* tensor, Spare spare);
  // Waits for the device.
  std::vector<int32_t> ReadIds(const ggml_tensor* ids);

  // For a GPU: what `submit` gives to Tierline runs in order with the host's work.
  template <class Submit>
  void InOrder(tierline_model* model, Submit submit) {
    HandOver(model);
    submit(tierline_describe(model)->stream);
    TakeBack(model);
  }
  // For the CPU: a tierline_run on the host's threads. `context` is the Processor.
  static void RunOnThreads(void* context, int32_t count, tierline_body body, void* argument);

 private:
  void HandOver(tierline_model* model);
  void TakeBack(tierline_model* model);
  void Launch(ggml_cgraph* graph);

  ggml_backend_dev_t device_;
  ggml_backend_t backend_ = nullptr;
  Compute compute_ = nullptr;
  ggml_context_ptr context_;
  std::vector<ggml_tensor*> queued_;
  std::array<ggml_backend_buffer_ptr, 3> spares_;
  ggml_backend_event_ptr event_;
};

}  // namespace tierline::llama
