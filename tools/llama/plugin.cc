// Where the plug-in meets ggml: a buffer type that takes weights, and wrappers around the host's
// own CPU and GPU backends.
//
// The wrappers go into the host's own devices. A device of ours would have to own every node to
// avoid splits, and llama.cpp then turns off its fused operations, as they are not on their layer's
// device.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <mutex>

#include "tools/llama/contract.h"
#include "tools/llama/errors.h"
#include "tools/llama/session.h"

namespace tierline::llama {
namespace {

// A device's functions as the host made them.
struct Originals {
  ggml_backend_device_i device{};
  Processor::Compute compute = nullptr;
};

struct Plugin {
  Settings settings;
  ggml_backend_reg registry{};
  ggml_backend_device device{};
  ggml_backend_buffer_type buffer_type{};
  ggml_backend_dev_t gpu = nullptr;
  Originals of_cpu;
  Originals of_gpu;
  decltype(ggml_backend_reg_i::get_proc_address) cpu_function = nullptr;
  std::mutex turn;
  std::weak_ptr<Session> session;  // Its buffers own it.
};

// Never destroyed: the host may still compute while the process ends.
Plugin& ThePlugin() {
  static auto* const plugin = new Plugin;
  return *plugin;
}

void Report(const char* message) { std::fprintf(stderr, "tierline: %s\n", message); }

Originals& OriginalsOf(ggml_backend_dev_t device) {
  return device == ThePlugin().gpu ? ThePlugin().of_gpu : ThePlugin().of_cpu;
}

ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  const Processor::Compute original = OriginalsOf(backend->device).compute;
  const std::shared_ptr<Session> session = ThePlugin().session.lock();
  if (!session) return original(backend, graph);
  const std::scoped_lock lock(ThePlugin().turn);
  try {
    return session->Compute(backend, original, graph);
  } catch (const std::exception& error) {
    Report(error.what());
    ggml_backend_synchronize(backend);
    return GGML_STATUS_FAILED;
  }
}

void WrapBackends(ggml_backend_dev_t device) {
  OriginalsOf(device).device = device->iface;
  device->iface.init_backend = [](ggml_backend_dev_t own, const char* parameters) {
    ggml_backend_t backend = OriginalsOf(own).device.init_backend(own, parameters);
    if (backend != nullptr)
      OriginalsOf(own).compute = std::exchange(backend->iface.graph_compute, Compute);
    return backend;
  };
}

// The GPU takes the products with served weights, and leaves their rows to the CPU.
void OfferWeightsTo(ggml_backend_dev_t gpu) {
  gpu->iface.supports_buft = [](ggml_backend_dev_t own, ggml_backend_buffer_type_t type) {
    return type == &ThePlugin().buffer_type || ThePlugin().of_gpu.device.supports_buft(own, type);
  };
  gpu->iface.supports_op = [](ggml_backend_dev_t own, const ggml_tensor* node) {
    const ggml_tensor* weight = node->src[0];
    const bool ours = weight != nullptr && weight->buffer != nullptr &&
                      weight->buffer->buft == &ThePlugin().buffer_type;
    return (!ours || node->op != GGML_OP_GET_ROWS) &&
           ThePlugin().of_gpu.device.supports_op(own, node);
  };
}

// The loader reads all of a file when it maps it, unless it takes the machine to have NUMA nodes.
// A draft is loaded later, and is told the truth.
void StopPrefetch(ggml_backend_reg_t cpu) {
  ThePlugin().cpu_function = cpu->iface.get_proc_address;
  cpu->iface.get_proc_address = [](ggml_backend_reg_t registry, const char* name) {
    const bool pretend =
        std::string_view(name) == "ggml_backend_cpu_is_numa" && ThePlugin().session.expired();
    return pretend ? reinterpret_cast<void*>(+[] { return true; })
                   : ThePlugin().cpu_function(registry, name);
  };
}

std::string MappedFile(const void* address) {
  std::ifstream maps("/proc/self/maps");
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  uintptr_t start = 0;
  uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; maps >> std::hex >> start >> dash >> end && std::getline(maps, rest);) {
    if (start <= wanted && wanted < end && rest.find('/') != std::string::npos)
      return rest.substr(rest.find('/'));
  }
  throw std::runtime_error("the model is not a mapped file");
}

// A range of the host's mapping, which is never touched for a weight that Tierline has.
struct Mapping {
  void* start;
  std::shared_ptr<Session> session;
};

Mapping& MappingOf(ggml_backend_buffer_t buffer) { return *static_cast<Mapping*>(buffer->context); }

// The loader catches exceptions, reports them, and fails the load. It would ignore a status.
ggml_backend_buffer_t TakeMapping(ggml_backend_dev_t /*device*/, void* start, size_t bytes,
                                  size_t /*largest*/) {
  Plugin& plugin = ThePlugin();
  std::shared_ptr<Session> session = plugin.session.lock();
  if (!session) {
    const std::string& original = plugin.settings.original;
    session = std::make_shared<Session>(original.empty() ? MappedFile(start) : original,
                                        plugin.settings, plugin.gpu);
    plugin.session = session;
  }
  const ggml_backend_buffer_i functions = {
      .free_buffer = [](ggml_backend_buffer_t buffer) { delete &MappingOf(buffer); },
      .get_base = [](ggml_backend_buffer_t buffer) { return MappingOf(buffer).start; },
      .init_tensor =
          [](ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
            if (tensor->view_src == nullptr) MappingOf(buffer).session->weights().Adopt(tensor);
            return GGML_STATUS_SUCCESS;
          },
      .get_tensor =
          [](ggml_backend_buffer_t, const ggml_tensor* tensor, void* out, size_t offset,
             size_t size) {
            std::copy_n(static_cast<const char*>(tensor->data) + offset, size,
                        static_cast<char*>(out));
          }};
  return ggml_backend_buffer_init(&plugin.buffer_type, functions,
                                  new Mapping{start, std::move(session)}, bytes);
}

// It computes nothing, and is there so that --override-tensor can name its buffer type.
ggml_backend_device_i DeviceFunctions() {
  const auto name = [](auto*) { return kBufferName; };
  return {
      .get_name = name,
      .get_description = [](auto*) { return "Weights in VRAM, RAM and on the drive"; },
      .get_memory = [](auto*, size_t* free, size_t* total) { *free = *total = 0; },
      .get_type = [](auto*) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; },
      .get_props =
          [](ggml_backend_dev_t device, ggml_backend_dev_props* facts) {
            // The CPU's say that files can be mapped, in every version's way.
            ggml_backend_dev_get_props(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU),
                                       facts);
            *facts = {.name = kBufferName,
                      .description = ggml_backend_dev_description(device),
                      .type = GGML_BACKEND_DEVICE_TYPE_ACCEL,
                      .caps = facts->caps};
          },
      .init_backend =
          [](ggml_backend_dev_t device, const char*) {
            static ggml_guid guid = {'t', 'i', 'e', 'r', 'l', 'i', 'n', 'e'};
            return new ggml_backend{&guid,
                                    {.get_name = [](auto*) { return kBufferName; },
                                     .free = [](auto* backend) { delete backend; }},
                                    device};
          },
      .get_buffer_type = [](auto*) { return &ThePlugin().buffer_type; },
      .buffer_from_host_ptr = TakeMapping,
      .supports_op = [](auto*, const ggml_tensor*) { return false; },
      .supports_buft =
          [](auto*, ggml_backend_buffer_type_t type) { return type == &ThePlugin().buffer_type; }};
}

ggml_backend_buffer_type_i BufferTypeFunctions() {
  return {.get_name = [](auto*) { return kBufferName; },
          .alloc_buffer = [](auto*, size_t) -> ggml_backend_buffer_t {
            Report(
                "the host must map its model: --no-mmap, --direct-io and such load modes defeat "
                "tiering");
            return nullptr;
          },
          .get_alignment = [](auto*) { return size_t{32}; },
          .is_host = [](auto*) { return true; }};
}

ggml_backend_reg_t Start() {
  // No function table is touched before this: their layout changes without a change of version.
  const std::string host = std::string(ggml_version()) + " " + ggml_commit();
  if (host != TIERLINE_GGML_VERSION) {
    throw std::runtime_error(
        "the plug-in was built for ggml " TIERLINE_GGML_VERSION ", and this host has " + host +
        "; build it again with 'make plugin LLAMA=this host's checkout'");
  }
  Plugin& plugin = ThePlugin();
  plugin.settings = Settings::FromEnvironment();
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) throw std::runtime_error("the host has not loaded its CPU backend");
  if (!plugin.settings.device.empty()) {
    plugin.gpu = ggml_backend_dev_by_name(plugin.settings.device.c_str());
    if (plugin.gpu == nullptr || plugin.gpu == cpu)
      throw std::runtime_error("the host has no GPU " + plugin.settings.device);
    WrapBackends(plugin.gpu);
    OfferWeightsTo(plugin.gpu);
  }
  WrapBackends(cpu);
  StopPrefetch(cpu->reg);
  plugin.buffer_type = {BufferTypeFunctions(), &plugin.device};
  plugin.device = {DeviceFunctions(), &plugin.registry};
  plugin.registry = {GGML_BACKEND_API_VERSION,
                     {.get_name = [](auto*) { return kBufferName; },
                      .get_device_count = [](auto*) { return size_t{1}; },
                      .get_device = [](auto*, size_t) { return &ThePlugin().device; }}};
  return &plugin.registry;
}

}  // namespace
}  // namespace tierline::llama

// The host may call this more than once.
extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  static ggml_backend_reg* const registry = []() -> ggml_backend_reg_t {
    try {
      return tierline::llama::Start();
    } catch (const std::exception& error) {
      tierline::llama::Report(error.what());
      return nullptr;
    }
  }();
  return registry;
}
