// The seam for whose threads compute.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>

#include "placement/topology.h"
#include "tierline/tierline.h"

namespace tierline {

class Executor {
 public:
  virtual ~Executor() = default;

  virtual int threads() const = 0;
  // Calls body(i) once for each i below `count`, perhaps at the same time, and waits for them all.
  virtual void Run(int count, absl::FunctionRef<void(int)> body) = 0;
};

// The calling thread and workers from a oneTBB arena. There may be fewer than asked for.
std::unique_ptr<Executor> MakeTbbExecutor(int threads, const Topology& topology);

struct HostThreads {
  int threads;
  tierline_run run;
  void* context;
};
std::unique_ptr<Executor> MakeHostExecutor(const HostThreads& host);

}  // namespace tierline
