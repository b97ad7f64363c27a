#include "tools/llama/processor.h"

#include <ggml-impl.h>

#include <cstring>

#include "tools/llama/errors.h"

namespace tierline::llama {
namespace {

constexpr size_t kMostTensors = 2048;

}  // namespace

Processor::Processor(ggml_backend_dev_t device)
    : device_(device),
      context_(ggml_init(
          {kMostTensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(kMostTensors, false),
           nullptr, true})) {}

void Processor::Use(ggml_backend_t backend, Compute compute) {
  backend_ = backend;
  compute_ = compute;
  // An error may have left a graph half built.
  queued_.clear();
  ggml_reset(context());
}

void Processor::Launch(ggml_cgraph* graph) {
  if (const ggml_status status = compute_(backend_, graph); status != GGML_STATUS_SUCCESS)
    throw std::runtime_error(ggml_status_to_string(status));
}

void Processor::Forward(const ggml_cgraph& graph, int first, int end) {
  while (first < end && ggml_op_is_empty(graph.nodes[first]->op)) ++first;
  if (first == end) return;
  ggml_cgraph part = graph;
  part.nodes += first;
  part.n_nodes = end - first;
  part.uid = 0;
  Launch(&part);
}

ggml_tensor* Processor::Tensor(Place place, ggml_type type, const Extents& sizes) const {
  ggml_tensor* tensor = ggml_new_tensor(context(), type, 4, sizes.data());
  tensor->data = place.data;
  tensor->buffer = place.buffer;
  return tensor;
}

ggml_tensor* Processor::Strided(Place place, ggml_type type, const Extents& sizes,
                                std::span<const size_t, 4> strides) const {
  ggml_tensor* tensor = Tensor(place, type, sizes);
  std::ranges::copy(strides, tensor->nb);
  return tensor;
}

ggml_tensor* Processor::Alias(const ggml_tensor* tensor) const {
  return Strided(Place::Of(tensor), tensor->type, std::to_array(tensor->ne), tensor->nb);
}

ggml_tensor* Processor::Queue(ggml_tensor* node, Place place) {
  if (node->view_src != nullptr) place = Place::Of(node->view_src);
  node->data = place.data;
  node->buffer = place.buffer;
  return queued_.emplace_back(node);
}

void Processor::Run() {
  ggml_cgraph* graph = ggml_new_graph_custom(context(), 4 * queued_.size() + 1, false);
  for (ggml_tensor* node : queued_) ggml_build_forward_expand(graph, node);
  Launch(graph);
  Use(backend_, compute_);
}

Place Processor::Room(Spare spare, size_t bytes) {
  ggml_backend_buffer_ptr& buffer = spares_[static_cast<size_t>(spare)];
  if (!buffer || ggml_backend_buffer_get_size(buffer.get()) < bytes) {
    ggml_backend_synchronize(backend_);
    buffer.reset();
    buffer.reset(ggml_backend_buft_alloc_buffer(memory(), std::max<size_t>(bytes, 1 << 16)));
    if (!buffer) throw std::runtime_error("out of memory for a copy of the activations");
  }
  return {ggml_backend_buffer_get_base(buffer.get()), buffer.get()};
}

Place Processor::Copy(const ggml_tensor* tensor, Spare spare) {
  const Place copy = Room(spare, ggml_nelements(tensor) * ggml_element_size(tensor));
  Queue(ggml_cpy(context(), Alias(tensor), Tensor(copy, tensor->type, std::to_array(tensor->ne))));
  Run();
  return copy;
}

std::vector<int32_t> Processor::ReadIds(const ggml_tensor* ids) {
  std::vector<char> fetched(is_gpu() ? ggml_nbytes(ids) : 0);
  if (is_gpu()) {
    ggml_backend_tensor_get_async(backend_, ids, fetched.data(), 0, fetched.size());
    ggml_backend_synchronize(backend_);
  }
  const char* bytes = is_gpu() ? fetched.data() : static_cast<const char*>(ids->data);
  std::vector<int32_t> list(ggml_nelements(ids));
  for (int64_t i = 0; i < std::ssize(list); ++i) {
    const int64_t row = i / ids->ne[0];
    std::memcpy(&list[i],
                bytes + i % ids->ne[0] * ids->nb[0] + row % ids->ne[1] * ids->nb[1] +
                    row / ids->ne[1] * ids->nb[2],
                sizeof(int32_t));
  }
  return list;
}

// The context of an event of ggml's CUDA backend is the cudaEvent_t.
void Processor::HandOver(tierline_model* model) {
  if (!event_) event_.reset(ggml_backend_event_new(device_));
  if (!event_) throw std::runtime_error("the host's GPU backend has no events");
  ggml_backend_event_record(event_.get(), backend_);
  Check(tierline_wait_event(model, event_->context));
}

void Processor::TakeBack(tierline_model* model) {
  Check(tierline_record_event(model, event_->context));
  ggml_backend_event_wait(backend_, event_.get());
}

void Processor::RunOnThreads(void* context, int32_t count, tierline_body body, void* argument) {
  struct Job {
    int32_t count;
    tierline_body body;
    void* argument;
  } job{count, body, argument};
  const auto share = [](ggml_tensor* /*result*/, int thread, int threads, void* of) {
    const Job& own = *static_cast<Job*>(of);
    for (int32_t index = thread; index < own.count; index += threads) own.body(own.argument, index);
  };
  auto& cpu = *static_cast<Processor*>(context);
  cpu.Queue(
      ggml_custom_4d(cpu.context(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, share, count, &job));
  cpu.Run();
}

}  // namespace tierline::llama
