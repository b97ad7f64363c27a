// A device that counts what is held, fails on request, and never hands out zeros.
#pragma once

#include <absl/synchronization/mutex.h>

#include <atomic>
#include <map>

#include "runtime/device.h"

namespace tierline {

class CountingDevice final : public Device {
 public:
  absl::StatusOr<Arena> Allocate(int64_t bytes) override;

  int64_t HeldBytes();
  // The part of those that takes up RAM, as the kernel sees it.
  int64_t ResidentBytes();

  std::atomic<int> allocations_left = INT32_MAX;

 private:
  RamDevice ram_;
  absl::Mutex mutex_;
  std::map<uint8_t*, Arena> blocks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tierline
