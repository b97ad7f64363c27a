#include "runtime/team.h"

#include <algorithm>
#include <atomic>
#include <thread>

namespace tierline {
namespace {

// About what it costs to bring a thread in: 4 microseconds.
constexpr int64_t kMultiplicationsPerThread = 128 << 10;

// Acquire: pairs with the release by each thread that finished items, whose results come next.
void WaitFor(const std::atomic<int64_t>& finished, int64_t count) {
  for (int spins = 0; finished.load(std::memory_order_acquire) < count; ++spins) {
    if (spins > 20000) std::this_thread::yield();
  }
}

}  // namespace

void Team::Run(int64_t multiplications, std::initializer_list<Stage> stages) {
  const auto workers = static_cast<int>(
      std::clamp<int64_t>(multiplications / kMultiplicationsPerThread, 1, threads()));
  const auto scratch_of = [&](int worker) {
    return reinterpret_cast<float*>(scratch_.data() + scratch_.size() / threads() * worker);
  };
  if (workers == 1) {
    for (const Stage& stage : stages) {
      if (stage.items > 0) stage.body(0, stage.items, scratch_of(0));
    }
    return;
  }

  // Items are numbered across all stages and claimed in order. So a thread only ever waits for
  // items that a running thread has claimed, and the executor need not run its calls concurrently.
  alignas(64) std::atomic<int64_t> claimed = 0;
  alignas(64) std::atomic<int64_t> finished = 0;
  executor_->Run(workers, [&](int worker) {
    int64_t first = 0;
    for (const Stage& stage : stages) {
      const int64_t last = first + stage.items;
      for (int64_t begin = claimed.load(std::memory_order_relaxed); begin < last;) {
        const int64_t end = begin + std::max<int64_t>((last - begin) / 2 / workers, 1);
        if (!claimed.compare_exchange_weak(begin, end, std::memory_order_relaxed)) continue;
        WaitFor(finished, first);
        stage.body(begin - first, end - first, scratch_of(worker));
        finished.fetch_add(end - begin, std::memory_order_release);
        begin = claimed.load(std::memory_order_relaxed);
      }
      first = last;
    }
  });
}

}  // namespace tierline
