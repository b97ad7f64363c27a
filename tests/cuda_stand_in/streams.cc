// Streams, events and graphs, as operations that each wait for some others.
#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <ranges>
#include <set>
#include <thread>
#include <vector>

#include "tests/cuda_stand_in/state.h"
#include "tests/cuda_stand_in/threads.h"

namespace stand_in {

struct Operation;
using Operations = std::set<std::shared_ptr<Operation>>;

struct Operation {
  int device;
  std::function<bool()> try_to_run;
  Operations after;
  bool done = false;
};

// Where a stream or an event stands.
// NOLINTNEXTLINE(misc-use-internal-linkage): a base of CUDA's global types.
struct Position {
  int device = current_device;
  Operations last;
  int capture = 0;  // Its number, while `last` belongs to one.
};

}  // namespace stand_in

struct CUstream_st : stand_in::Position {
  stand_in::Operations before_capture;
};
struct CUevent_st : stand_in::Position {};
struct CUgraph_st {
  std::vector<std::shared_ptr<stand_in::Operation>> operations;
};

namespace stand_in {
namespace {

std::vector<std::shared_ptr<Operation>> pending;
std::map<std::pair<int, const void*>, size_t> allowed_shared_bytes;
int captures = 0;
CUgraph_st captured;
std::vector<cudaStream_t> capturing;

bool AllDone(const Operations& operations) {
  return std::ranges::all_of(operations, &Operation::done);
}

// Runs up to `most` operations, each chosen at random among those that may run.
void Progress(int64_t most) {
  for (bool ran = true; ran && most-- > 0;) {
    std::vector<std::shared_ptr<Operation>> ready;
    std::ranges::copy_if(pending, std::back_inserter(ready),
                         [](const auto& operation) { return AllDone(operation->after); });
    state.random.Shuffle(std::span(ready));
    ran = std::ranges::any_of(ready, [](const auto& operation) {
      Expose(operation->device);
      if (!operation->try_to_run()) return false;
      *operation = {.done = true};
      std::erase(pending, operation);
      return true;
    });
  }
  Expose(kPinned);
}

cudaError_t Queue(cudaStream_t stream, std::function<bool()> try_to_run) {
  const auto operation =
      std::make_shared<Operation>(Operation{stream->device, std::move(try_to_run), stream->last});
  stream->last = {operation};
  (stream->capture != 0 ? captured.operations : pending).push_back(operation);
  if (state.random.Below(8) == 0) Progress(state.random.Below(8));
  return cudaSuccess;
}

void JoinCapture(cudaStream_t stream) {
  stream->before_capture = std::exchange(stream->last, {});
  stream->capture = captures;
  capturing.push_back(stream);
}

template <class Handle>
cudaError_t Create(Handle** handle) {
  const auto lock = Enter();
  if (Fails(state.settings.allocations_before_failure)) return cudaErrorMemoryAllocation;
  *handle = new Handle;
  return cudaSuccess;
}

template <class Handle>
cudaError_t Destroy(Handle* handle) {
  const auto lock = Enter();
  delete handle;
  return cudaSuccess;
}

}  // namespace

void Launch(cudaStream_t stream, std::function<void()> work) {
  const auto lock = Enter();
  Queue(stream, [run = std::move(work)] {
    run();
    return true;
  });
}

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int /*flags*/) {
  return Create(stream);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, int /*flags*/) { return Create(event); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return Destroy(stream); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return Destroy(event); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return Destroy(graph); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  auto lock = Enter();
  if (stream->capture != 0) return cudaErrorStreamCaptureUnsupported;
  ++state.usage.waits;
  for (const Operations awaited = stream->last; !AllDone(awaited);) {
    Progress(8);
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = Enter();
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  static_cast<Position&>(*event) = {stream->device, stream->last, stream->capture};
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, int /*flags*/) {
  const auto lock = Enter();
  if (event->capture == captures && !capturing.empty() && stream->capture == 0) JoinCapture(stream);
  if (event->capture != stream->capture) return cudaErrorStreamCaptureIsolation;
  stream->last.insert(event->last.begin(), event->last.end());
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, int /*attribute*/, int value) {
  const auto lock = Enter();
  allowed_shared_bytes[{current_device, kernel}] = value;
  return value <= 64 << 10 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const auto lock = Enter();
  if (stream->device != current_device) return cudaErrorInvalidResourceHandle;
  if (std::min({grid.x, grid.y, grid.z}) == 0 || std::max(grid.y, grid.z) > 65535 ||
      shared_bytes > std::max<size_t>(48 << 10, allowed_shared_bytes[{current_device, kernel}]))
    return cudaErrorInvalidValue;
  if (Fails(state.settings.launches_before_failure)) return cudaErrorLaunchOutOfResources;
  ++state.usage.launches;
  return Queue(stream, [=, thread = Bind(kernel, arguments[0])] {
    RunGrid(thread, {grid.x, grid.y, grid.z}, block.x, shared_bytes, state.random.Next());
    return true;
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  const auto lock = Enter();
  return Queue(stream, [=] {
    Expose(kPinned);
    in_host_function = true;
    function(argument);
    in_host_function = false;
    return true;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int /*kind*/,
                            cudaStream_t stream) {
  const auto lock = Enter();
  // A pageable source is read at once. Anything else is read late.
  const auto* source = static_cast<const uint8_t*>(from);
  const size_t staged = OwnerOf(from) == kPageable ? bytes : 0;
  if (stream->capture != 0 && (staged > 0 || OwnerOf(to) == kPageable))
    return cudaErrorStreamCaptureUnsupported;
  return Queue(stream, [=, copy = std::vector(source, source + staged)] {
    std::memcpy(to, staged > 0 ? copy.data() : source, bytes);
    return true;
  });
}

CUresult cuStreamBatchMemOp(cudaStream_t stream, unsigned count,
                            CUstreamBatchMemOpParams* operations, unsigned /*flags*/) {
  const auto lock = Enter();
  if (!state.settings.memory_operations || stream->device != current_device)
    return cudaErrorInvalidValue;
  for (const CUstreamBatchMemOpParams& operation : std::span(operations, count)) {
    Queue(stream, [word = operation.writeValue] {
      auto* address =
          reinterpret_cast<uint32_t*>(word.address);  // NOLINT(performance-no-int-to-ptr)
      CheckAccess(address, sizeof(*address));
      if (word.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32)
        std::atomic_ref(*address).store(word.value);
      return word.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 ||
             std::atomic_ref(*address) == word.value;
    });
  }
  return CUDA_SUCCESS;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int /*mode*/) {
  const auto lock = Enter();
  if (!capturing.empty()) return cudaErrorStreamCaptureUnsupported;
  ++captures;
  JoinCapture(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = Enter();
  Operations joined = stream->last;
  for (const auto& next : std::views::reverse(captured.operations)) {
    if (joined.contains(next)) joined.insert(next->after.begin(), next->after.end());
  }
  for (cudaStream_t each : std::exchange(capturing, {})) {
    each->last = std::move(each->before_capture);
    each->capture = 0;
  }
  const CUgraph_st whole = std::exchange(captured, {});
  if (joined.size() != whole.operations.size()) return cudaErrorStreamCaptureUnjoined;
  *graph = new CUgraph_st(whole);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, int /*flags*/) {
  *runnable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  const auto lock = Enter();
  std::map<std::shared_ptr<Operation>, std::shared_ptr<Operation>> copies;
  const Operations before = stream->last;
  for (const auto& original : graph->operations) {
    const auto& copy = copies[original] =
        std::make_shared<Operation>(Operation{original->device, original->try_to_run, before});
    for (const auto& earlier : original->after) copy->after.insert(copies.at(earlier));
    pending.push_back(copy);
    stream->last.insert(copy);
  }
  return Queue(stream, [] { return true; });
}
