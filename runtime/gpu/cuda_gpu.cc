// The CUDA runtime is linked statically and finds the driver by itself, so this loads without one.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <optional>
#include <vector>

#include "io/sizes.h"
#include "kernels/gpu/arguments.h"
#include "runtime/gpu/doorbell.h"
#include "runtime/gpu/gpu.h"

namespace tierline {
namespace {

constexpr int kLeastCapability = 75;
constexpr int kSharedBytesUnasked = 48 << 10;

absl::Status Check(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrFormat("CUDA cannot %s: %s", what, cudaGetErrorString(error))};
}

class OnDevice {
 public:
  explicit OnDevice(int ordinal) : ordinal_(ordinal) {
    cudaGetDevice(&before_);
    if (before_ != ordinal_) cudaSetDevice(ordinal_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (before_ != ordinal_) cudaSetDevice(before_);
  }

 private:
  int ordinal_;
  int before_ = 0;
};

cudaStream_t Native(Stream stream) { return static_cast<cudaStream_t>(stream); }

CUstreamBatchMemOpParams WriteWord(const uint32_t* word, uint32_t value) {
  CUstreamBatchMemOpParams operation{};
  operation.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
  operation.writeValue.address = reinterpret_cast<CUdeviceptr>(word);
  operation.writeValue.value = value;
  return operation;
}

CUstreamBatchMemOpParams AwaitWord(const uint32_t* word, uint32_t value) {
  CUstreamBatchMemOpParams operation{};
  operation.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  operation.waitValue.address = reinterpret_cast<CUdeviceptr>(word);
  operation.waitValue.value = value;
  operation.waitValue.flags = CU_STREAM_WAIT_VALUE_EQ;
  return operation;
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(GpuFacts facts) : facts_(std::move(facts)), kernels_(gpu::AllKernels()) {}
  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;
  ~CudaGpu() override {
    const OnDevice here(facts_.ordinal);
    for (cudaStream_t stream : streams_) {
      cudaStreamSynchronize(stream);
      cudaStreamDestroy(stream);
    }
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  const GpuFacts& facts() const override { return facts_; }
  const gpu::Kernels& kernels() const override { return kernels_; }

  absl::StatusOr<Arena> Allocate(int64_t bytes) override {
    void* memory = nullptr;
    TIERLINE_TRY(Do("allocate " + FormatSize(bytes) + " of VRAM",
                    [&] { return cudaMalloc(&memory, bytes); }));
    return Owning(memory, bytes, cudaFree);
  }

  absl::StatusOr<Arena> AllocatePinned(int64_t bytes) override {
    void* memory = nullptr;
    TIERLINE_TRY(Do("allocate " + FormatSize(bytes) + " of pinned RAM", [&] {
      return cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    }));
    return Owning(memory, bytes, cudaFreeHost);
  }

  absl::StatusOr<Arena> Pin(const Arena& memory) override {
    TIERLINE_TRY(Do("pin RAM", [&] {
      return cudaHostRegister(memory.data(), memory.size(),
                              cudaHostRegisterPortable | cudaHostRegisterMapped);
    }));
    Arena pinned = Owning(memory.data(), memory.size(),
                          [memory](void* start) { return cudaHostUnregister(start); });
    void* mapped = nullptr;
    TIERLINE_TRY(
        Do("map RAM", [&] { return cudaHostGetDevicePointer(&mapped, memory.data(), 0); }));
    if (mapped != memory.data()) return Unsupported("the driver maps RAM at other addresses");
    return pinned;
  }

  absl::StatusOr<Stream> MakeStream() override {
    cudaStream_t stream = nullptr;
    TIERLINE_TRY(Do("make a stream",
                    [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); }));
    return streams_.emplace_back(stream);
  }

  absl::StatusOr<Event> MakeEvent() override {
    cudaEvent_t event = nullptr;
    TIERLINE_TRY(Do("make an event",
                    [&] { return cudaEventCreateWithFlags(&event, cudaEventDisableTiming); }));
    return events_.emplace_back(event);
  }

  absl::StatusOr<const char*> ServeHostSteps(std::function<void(int)> run) override {
    for (int step = 0; step < kHostSteps; ++step) callbacks_[step] = [run, step] { run(step); };
    TIERLINE_ASSIGN(const Arena words, AllocatePinned(128));
    TIERLINE_ASSIGN(Stream stream, MakeStream());
    // Virtual GPUs and Windows' driver model can lack stream memory operations.
    const OnDevice here(facts_.ordinal);
    void* found = nullptr;
    cudaGetDriverEntryPointByVersion("cuStreamBatchMemOp", &found, 12000, cudaEnableDefault,
                                     nullptr);
    memory_operations_ = reinterpret_cast<decltype(memory_operations_)>(found);
    auto* word = reinterpret_cast<uint32_t*>(words.data());
    std::array probe = {WriteWord(word, 1), AwaitWord(word, 1)};
    if (found == nullptr || memory_operations_(Native(stream), 2, probe.data(), 0) != CUDA_SUCCESS)
      return "callbacks";
    TIERLINE_TRY(Finish(stream));
    doorbell_.emplace(words, std::move(run));
    return "flags";
  }

  void LaunchWith(Stream stream, const gpu::Kernel& kernel, Grid grid, void* arguments) override {
    if (kernel.shared_bytes > kSharedBytesUnasked) {
      Queue("give a kernel its shared memory", [&] {
        return cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    4 * gpu::kMostRotatedFloats);
      });
    }
    Queue("launch a kernel", [&] {
      return cudaLaunchKernel(kernel.function, dim3(grid.x, grid.y, grid.z), dim3(gpu::kThreads),
                              &arguments, kernel.shared_bytes, Native(stream));
    });
  }

  void Copy(Stream stream, void* to, const void* from, int64_t bytes) override {
    Queue("copy",
          [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Native(stream)); });
  }

  void Record(Event event, Stream stream) override {
    Queue("record an event; is the stream on the model's first GPU",
          [&] { return cudaEventRecord(static_cast<cudaEvent_t>(event), Native(stream)); });
  }

  void Wait(Stream stream, Event event) override {
    Queue("order two streams",
          [&] { return cudaStreamWaitEvent(Native(stream), static_cast<cudaEvent_t>(event), 0); });
  }

  void CallHost(Stream stream, int step) override {
    Queue("hand over to the host", [&] {
      if (!doorbell_) {
        const auto call = [](void* run) { (*static_cast<std::function<void()>*>(run))(); };
        return cudaLaunchHostFunc(Native(stream), call, &callbacks_[step]);
      }
      // A graph repeats its values, so the answer is cleared for the next time.
      std::array ring = {WriteWord(doorbell_->request(), step + 1),
                         AwaitWord(doorbell_->answer(), 1), WriteWord(doorbell_->answer(), 0)};
      // The driver and the runtime number their errors alike.
      return static_cast<cudaError_t>(memory_operations_(Native(stream), 3, ring.data(), 0));
    });
  }

  void Replay(Stream stream, const Graph& graph) override {
    Queue("launch a graph", [&] {
      return cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), Native(stream));
    });
  }

  absl::Status TakeError() override { return std::exchange(error_, absl::OkStatus()); }

  absl::Status Finish(Stream stream) override {
    error_.Update(Do("finish its work", [&] { return cudaStreamSynchronize(Native(stream)); }));
    return TakeError();
  }

  absl::StatusOr<Graph> Capture(Stream stream, absl::FunctionRef<absl::Status()> queue) override {
    TIERLINE_TRY(Do("start a capture", [&] {
      return cudaStreamBeginCapture(Native(stream), cudaStreamCaptureModeThreadLocal);
    }));
    absl::Status status = queue();
    status.Update(TakeError());
    cudaGraph_t graph = nullptr;
    status.Update(
        Do("end a capture", [&] { return cudaStreamEndCapture(Native(stream), &graph); }));
    cudaGraphExec_t runnable = nullptr;
    if (status.ok())
      status = Do("build a graph", [&] { return cudaGraphInstantiate(&runnable, graph, 0); });
    if (graph != nullptr) cudaGraphDestroy(graph);
    TIERLINE_TRY(status);
    return Graph(runnable, cudaGraphExecDestroy);
  }

 private:
  absl::Status Do(std::string_view what, absl::FunctionRef<cudaError_t()> call) const {
    const OnDevice here(facts_.ordinal);
    return Check(call(), what);
  }
  void Queue(std::string_view what, absl::FunctionRef<cudaError_t()> call) {
    if (error_.ok()) error_ = Do(what, call);
  }

  template <class Release>
  Arena Owning(void* memory, int64_t bytes, const Release& release) const {
    const auto on_its_device = [ordinal = facts_.ordinal, release](uint8_t* start) {
      const OnDevice here(ordinal);
      release(start);
    };
    return {{static_cast<uint8_t*>(memory), on_its_device}, bytes};
  }

  const GpuFacts facts_;
  const gpu::Kernels kernels_;
  std::vector<cudaStream_t> streams_;
  std::vector<cudaEvent_t> events_;
  absl::Status error_;
  std::array<std::function<void()>, kHostSteps> callbacks_;
  decltype(&cuStreamBatchMemOp) memory_operations_ = nullptr;
  std::optional<Doorbell> doorbell_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    cudaGetLastError();
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0) return Unsupported("no NVIDIA driver is installed");
    return Unsupported("CUDA %d finds no GPU: %s", CUDART_VERSION / 1000,
                       cudaGetErrorString(error));
  }
  if (ordinal >= count) return Unsupported("there is no GPU %d; CUDA finds %d", ordinal, count);

  cudaDeviceProp properties{};
  TIERLINE_TRY(Check(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU"));
  GpuFacts facts{ordinal, properties.name, 10 * properties.major + properties.minor,
                 properties.multiProcessorCount};
  if (facts.capability < kLeastCapability) {
    return Unsupported("GPU %d (%s) is sm_%d, and the kernels need sm_%d or later", ordinal,
                       facts.name, facts.capability, kLeastCapability);
  }
  const OnDevice here(ordinal);
  TIERLINE_TRY(Check(cudaSetDevice(ordinal), "use the GPU"));
  size_t free = 0;
  size_t total = 0;
  TIERLINE_TRY(Check(cudaMemGetInfo(&free, &total), "measure the GPU's memory"));
  facts.total_bytes = static_cast<int64_t>(total);
  facts.free_bytes = static_cast<int64_t>(free);
  return std::make_unique<CudaGpu>(std::move(facts));
}

}  // namespace tierline
