// The seam for a GPU: memory, streams and launches.
#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <memory>
#include <string>

#include "kernels/gpu/kernels.h"
#include "runtime/device.h"

namespace tierline {

using Stream = void*;  // A cudaStream_t.
using Event = void*;
using Graph = std::shared_ptr<void>;

struct GpuFacts {
  int ordinal = 0;
  std::string name;
  int capability = 0;  // 75 for sm_75.
  int multiprocessors = 0;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // When it was opened.
};

struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

// For one thread at a time. Allocate gives VRAM. Nothing here waits for the whole device, or leaves
// the calling thread on another device.
class Gpu : public Device {
 public:
  static constexpr int kHostSteps = 16;

  virtual const GpuFacts& facts() const = 0;
  virtual const gpu::Kernels& kernels() const = 0;

  // RAM that every GPU reads and writes at the same addresses.
  virtual absl::StatusOr<Arena> AllocatePinned(int64_t bytes) = 0;
  // The same of RAM that is already held, for as long as the result is. Drivers may refuse.
  virtual absl::StatusOr<Arena> Pin(const Arena& memory) = 0;

  // These last as long as the Gpu.
  virtual absl::StatusOr<Stream> MakeStream() = 0;
  virtual absl::StatusOr<Event> MakeEvent() = 0;

  // Names the function that CallHost runs, once. It must call nothing of a GPU's: the thread that
  // holds the driver's locks may be waiting for it. Returns the name of the hand-off's method.
  virtual absl::StatusOr<const char*> ServeHostSteps(std::function<void(int step)> run) = 0;

  // These queue work. After one fails, the rest do nothing until TakeError.
  template <class Arguments>
  void Launch(Stream stream, const gpu::Kernel& kernel, Grid grid, Arguments arguments) {
    LaunchWith(stream, kernel, grid, &arguments);
  }
  virtual void LaunchWith(Stream stream, const gpu::Kernel& kernel, Grid grid, void* arguments) = 0;
  // RAM that is not pinned may be reused at once as a source, and after Finish as a target.
  virtual void Copy(Stream stream, void* to, const void* from, int64_t bytes) = 0;
  virtual void Record(Event event, Stream stream) = 0;
  virtual void Wait(Stream stream, Event event) = 0;  // The event may be another GPU's.
  // The stream waits while a host thread runs the step. Steps must be ordered among themselves.
  virtual void CallHost(Stream stream, int step) = 0;
  virtual void Replay(Stream stream, const Graph& graph) = 0;
  virtual absl::Status TakeError() = 0;

  // Waits for a stream, and takes the error.
  virtual absl::Status Finish(Stream stream) = 0;
  // Records what `queue` puts on the stream, instead of running it.
  virtual absl::StatusOr<Graph> Capture(Stream stream, absl::FunctionRef<absl::Status()> queue) = 0;
};

// Unsupported if the build, the driver or such a GPU is missing.
absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal);

}  // namespace tierline
