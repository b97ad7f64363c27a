// What has happened to each class of weights.
#pragma once

#include <atomic>
#include <cstdint>

#include "io/names.h"

namespace tierline {

struct ClassCounters {
  std::atomic<int64_t> read_bytes = 0;
  std::atomic<int64_t> hits = 0;
  std::atomic<int64_t> misses = 0;
  std::atomic<int64_t> evictions = 0;
  std::atomic<int64_t> stall_nanoseconds = 0;
  std::atomic<int64_t> vram_hits = 0;
  std::atomic<int64_t> uploads = 0;
  std::atomic<int64_t> upload_bytes = 0;
  std::atomic<int64_t> vram_evictions = 0;
  std::atomic<int64_t> cpu_runs = 0;
  std::atomic<int64_t> guesses = 0;
  std::atomic<int64_t> guesses_used = 0;
  std::atomic<int64_t> guesses_wasted = 0;
  std::atomic<int64_t> written_bytes = 0;
};

using Counters = PerClass<ClassCounters>;

}  // namespace tierline
