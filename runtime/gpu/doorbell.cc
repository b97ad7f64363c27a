#include "runtime/gpu/doorbell.h"

#include <atomic>
#include <chrono>

namespace tierline {

using namespace std::chrono_literals;

Doorbell::Doorbell(Arena pinned, std::function<void(int)> run)
    : pinned_(std::move(pinned)), run_(std::move(run)) {
  *request() = *answer() = 0;
  thread_ = std::jthread([this](const std::stop_token& stop) { Poll(stop); });
}

void Doorbell::Poll(const std::stop_token& stop) const {
  auto last_step = std::chrono::steady_clock::now();
  while (!stop.stop_requested()) {
    // Acquire: the stream fences before it writes, so what its kernels left for the step is there.
    if (const uint32_t rung = std::atomic_ref(*request()).load(std::memory_order_acquire)) {
      std::atomic_ref(*request()).store(0, std::memory_order_relaxed);
      run_(static_cast<int>(rung) - 1);
      // Release: the step's writes come before the stream goes on.
      std::atomic_ref(*answer()).store(1, std::memory_order_release);
      last_step = std::chrono::steady_clock::now();
      continue;
    }
    // Within a token the next step is near. An idle server should not hold a core.
    const auto idle = std::chrono::steady_clock::now() - last_step;
    idle < 2ms ? std::this_thread::yield() : std::this_thread::sleep_for(idle < 1s ? 20us : 2ms);
  }
}

}  // namespace tierline
