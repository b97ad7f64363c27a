#include "runtime/executor.h"

#include <oneapi/tbb/enumerable_thread_specific.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>

#include <algorithm>

namespace tierline {
namespace {

// Workers are shared with any other user of oneTBB, so they are bound only while they are ours.
// The host's own thread is left alone.
class WorkerPlacement final : public tbb::task_scheduler_observer {
 public:
  WorkerPlacement(tbb::task_arena& arena, Topology topology)
      : tbb::task_scheduler_observer(arena), topology_(std::move(topology)) {
    observe(true);
  }
  WorkerPlacement(const WorkerPlacement&) = delete;
  WorkerPlacement& operator=(const WorkerPlacement&) = delete;
  ~WorkerPlacement() override { observe(false); }

  void on_scheduler_entry(bool is_worker) override {
    if (is_worker) bindings_.local() = topology_.KeepThreadOnFastCores();
  }
  void on_scheduler_exit(bool is_worker) override {
    if (is_worker) bindings_.local().reset();
  }

 private:
  Topology topology_;
  tbb::enumerable_thread_specific<std::shared_ptr<void>> bindings_;
};

class TbbExecutor final : public Executor {
 public:
  TbbExecutor(int threads, const Topology& topology)
      : threads_(threads), arena_(threads), placement_(arena_, topology) {}

  int threads() const override { return threads_; }

  void Run(int count, absl::FunctionRef<void(int)> body) override {
    arena_.execute([&] { tbb::parallel_for(0, count, body, tbb::simple_partitioner()); });
  }

 private:
  int threads_;
  tbb::task_arena arena_;
  WorkerPlacement placement_;
};

class HostExecutor final : public Executor {
 public:
  explicit HostExecutor(const HostThreads& host) : host_(host) {}

  int threads() const override { return host_.threads; }

  void Run(int count, absl::FunctionRef<void(int)> body) override {
    const auto call = [](void* argument, int32_t index) {
      (*static_cast<decltype(body)*>(argument))(index);
    };
    host_.run(host_.context, count, call, &body);
  }

 private:
  HostThreads host_;
};

}  // namespace

std::unique_ptr<Executor> MakeTbbExecutor(int threads, const Topology& topology) {
  // Asked for more than this, oneTBB prints a warning.
  const size_t most =
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  return std::make_unique<TbbExecutor>(std::min(threads, static_cast<int>(most)), topology);
}

std::unique_ptr<Executor> MakeHostExecutor(const HostThreads& host) {
  return std::make_unique<HostExecutor>(host);
}

}  // namespace tierline
