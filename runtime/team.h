// Runs the dependent stages of an operation on an executor's threads, with a single fork.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <initializer_list>
#include <memory>

#include "runtime/device.h"
#include "runtime/executor.h"

namespace tierline {

struct Stage {
  int64_t items;
  // Does items [begin, end), with scratch memory that is this thread's alone.
  absl::FunctionRef<void(int64_t begin, int64_t end, float* scratch)> body;
};

// A Stage's body from one that does a single item.
template <class Body>
auto EachItem(Body body) {
  return [body](int64_t begin, int64_t end, float* scratch) {
    for (int64_t item = begin; item < end; ++item) body(item, scratch);
  };
}

class Team {
 public:
  // `scratch` is divided equally among the executor's threads.
  Team(std::unique_ptr<Executor> executor, Arena scratch)
      : executor_(std::move(executor)), scratch_(std::move(scratch)) {}

  int threads() const { return executor_->threads(); }

  // Each stage starts when the one before has ended. Threads claim shrinking shares of the items,
  // so a slow or late thread just does fewer. `multiplications` tells how many threads will pay.
  void Run(int64_t multiplications, std::initializer_list<Stage> stages);

 private:
  std::unique_ptr<Executor> executor_;
  Arena scratch_;
};

}  // namespace tierline
