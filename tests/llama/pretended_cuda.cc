// A ggml device called CUDA0, on the stand-in for CUDA. Loading this into llama.cpp registers it.
//
// Its memory, streams and events are the stand-in's, so work runs late and the CPU cannot touch its
// tensors. Its kernels are those of ggml's CPU backend.
#include <cuda_runtime_api.h>
#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <ggml-impl.h>

#include <cstring>
#include <memory>
#include <vector>

#include "tests/cuda_stand_in/stand_in.h"

namespace {

ggml_backend_reg registry;
ggml_backend_device device;
ggml_backend_buffer_type memory;

cudaStream_t NewStream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

cudaStream_t StreamOf(ggml_backend_t backend) {
  return static_cast<cudaStream_t>(backend->context);
}
cudaEvent_t Native(ggml_backend_event_t event) { return static_cast<cudaEvent_t>(event->context); }
char* At(const ggml_tensor* tensor, size_t offset) {
  return static_cast<char*>(tensor->data) + offset;
}

// As in ggml's CUDA backend, a buffer's own calls are not ordered with any backend's work.
void Now(std::function<void()> work) {
  static CUstream_st* const stream = NewStream();
  stand_in::Launch(stream, std::move(work));
  cudaStreamSynchronize(stream);
}

ggml_backend_buffer_t Allocate(ggml_backend_buffer_type_t type, size_t bytes) {
  void* start = nullptr;
  cudaMalloc(&start, bytes);
  return ggml_backend_buffer_init(
      type,
      {.free_buffer = [](auto* buffer) { cudaFree(buffer->context); },
       .get_base = [](auto* buffer) { return buffer->context; },
       .memset_tensor =
           [](auto*, ggml_tensor* tensor, uint8_t value, size_t offset, size_t size) {
             Now([=] { std::memset(At(tensor, offset), value, size); });
           },
       .set_tensor = [](auto*, ggml_tensor* tensor, const void* from, size_t offset,
                        size_t size) { Now([=] { std::memcpy(At(tensor, offset), from, size); }); },
       .get_tensor = [](auto*, const ggml_tensor* tensor, void* to, size_t offset,
                        size_t size) { Now([=] { std::memcpy(to, At(tensor, offset), size); }); },
       .clear =
           [](auto* buffer, uint8_t value) {
             Now([=] { std::memset(buffer->context, value, buffer->size); });
           }},
      start, bytes);
}

// The caller may change its graph once this returns, so each node is copied with its sources.
ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  const size_t most = size_t{GGML_MAX_SRC + 1} * graph->n_nodes + 1;
  const std::shared_ptr<ggml_context> context(
      ggml_init(
          {most * ggml_tensor_overhead() + ggml_graph_overhead_custom(most, false), nullptr, true}),
      ggml_free);
  const auto leaf = [&](const ggml_tensor* of) {
    GGML_ASSERT(ggml_is_empty(of) || of->buffer->buft == &memory);
    ggml_tensor* copy = ggml_dup_tensor(context.get(), of);
    std::memcpy(copy->nb, of->nb, sizeof(of->nb));
    copy->data = of->data;
    return copy;
  };
  ggml_cgraph* own = ggml_new_graph_custom(context.get(), most, false);
  for (int i = 0; i < graph->n_nodes; ++i) {
    const ggml_tensor* node = graph->nodes[i];
    if (ggml_op_is_empty(node->op) || ggml_is_empty(node) ||
        (node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0)
      continue;
    ggml_tensor* copy = leaf(node);
    copy->op = node->op;
    std::memcpy(copy->op_params, node->op_params, sizeof(node->op_params));
    for (int k = 0; k < GGML_MAX_SRC; ++k)
      copy->src[k] = node->src[k] != nullptr ? leaf(node->src[k]) : nullptr;
    ggml_build_forward_expand(own, copy);
  }
  stand_in::Launch(StreamOf(backend), [context, own] {
    ggml_cplan plan = ggml_graph_plan(own, 1, nullptr);
    std::vector<uint8_t> work(plan.work_size);
    plan.work_data = work.data();
    ggml_graph_compute(own, &plan);
  });
  return GGML_STATUS_SUCCESS;
}

ggml_backend_t MakeBackend(ggml_backend_dev_t own, const char* /*parameters*/) {
  static ggml_guid guid = {'p', 'r', 'e', 't', 'e', 'n', 'd', 'e', 'd'};
  return new ggml_backend{
      &guid,
      {.get_name = [](auto*) { return "CUDA0"; },
       .free = [](auto* backend) { delete backend; },
       .set_tensor_async =
           [](auto* backend, ggml_tensor* tensor, const void* from, size_t offset, size_t size) {
             cudaMemcpyAsync(At(tensor, offset), from, size, cudaMemcpyDefault, StreamOf(backend));
           },
       .get_tensor_async =
           [](auto* backend, const ggml_tensor* tensor, void* to, size_t offset, size_t size) {
             cudaMemcpyAsync(to, At(tensor, offset), size, cudaMemcpyDefault, StreamOf(backend));
           },
       .synchronize = [](auto* backend) { cudaStreamSynchronize(StreamOf(backend)); },
       .graph_compute = Compute,
       .event_record =
           [](auto* backend, ggml_backend_event_t event) {
             cudaEventRecord(Native(event), StreamOf(backend));
           },
       .event_wait =
           [](auto* backend, ggml_backend_event_t event) {
             cudaStreamWaitEvent(StreamOf(backend), Native(event), 0);
           }},
      own,
      NewStream()};
}

ggml_backend_dev_t Cpu() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

ggml_backend_device_i DeviceFunctions() {
  return {
      .get_name = [](auto*) { return "CUDA0"; },
      .get_description = [](auto*) { return "A stand-in"; },
      .get_memory = [](auto*, size_t* free, size_t* total) { cudaMemGetInfo(free, total); },
      .get_type = [](auto*) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
      .get_props =
          [](auto*, ggml_backend_dev_props* facts) {
            ggml_backend_dev_get_props(Cpu(), facts);
            facts->name = "CUDA0";
            facts->type = GGML_BACKEND_DEVICE_TYPE_GPU;
            facts->caps.buffer_from_host_ptr = false;
          },
      .init_backend = MakeBackend,
      .get_buffer_type = [](auto*) { return &memory; },
      .supports_op =
          [](auto*, const ggml_tensor* node) { return ggml_backend_dev_supports_op(Cpu(), node); },
      .supports_buft = [](auto*, ggml_backend_buffer_type_t type) { return type == &memory; },
      .event_new =
          [](auto* own) {
            cudaEvent_t event = nullptr;
            cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
            return new ggml_backend_event{own, event};
          },
      .event_free =
          [](auto*, ggml_backend_event_t event) {
            cudaEventDestroy(Native(event));
            delete event;
          }};
}

[[gnu::constructor]] void Register() {
  memory = {{.get_name = [](auto*) { return "CUDA0"; },
             .alloc_buffer = Allocate,
             .get_alignment = [](auto*) { return size_t{128}; }},
            &device};
  device = {DeviceFunctions(), &registry};
  registry = {GGML_BACKEND_API_VERSION,
              {.get_name = [](auto*) { return "CUDA"; },
               .get_device_count = [](auto*) { return size_t{1}; },
               .get_device = [](auto*, size_t) { return &device; }}};
  ggml_backend_register(&registry);
}

}  // namespace
