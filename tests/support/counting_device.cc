#include "tests/support/counting_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "kernels/numbers.h"

namespace tierline {

absl::StatusOr<Arena> CountingDevice::Allocate(int64_t bytes) {
  if (allocations_left-- == 0) return OverBudget("the device is full");
  if (bytes == 0) return Arena();
  TIERLINE_ASSIGN(const Arena block, ram_.Allocate(bytes));
  std::fill_n(block.data(), bytes, 0xFF);
  const auto release = [this](uint8_t* start) {
    const absl::MutexLock lock(&mutex_);
    blocks_.erase(start);
  };
  Arena handed({block.data(), release}, bytes);
  const absl::MutexLock lock(&mutex_);
  blocks_[block.data()] = block;
  return handed;
}

int64_t CountingDevice::HeldBytes() {
  const absl::MutexLock lock(&mutex_);
  int64_t bytes = 0;
  for (const auto& [start, block] : blocks_) bytes += block.size();
  return bytes;
}

int64_t CountingDevice::ResidentBytes() {
  const absl::MutexLock lock(&mutex_);
  int64_t pages = 0;
  for (const auto& [start, block] : blocks_) {
    std::vector<uint8_t> flags(CeilDiv(block.size(), getpagesize()), 1);
    mincore(start, block.size(), flags.data());
    pages += std::ranges::count_if(flags, [](uint8_t flag) { return (flag & 1) != 0; });
  }
  return pages * getpagesize();
}

}  // namespace tierline
