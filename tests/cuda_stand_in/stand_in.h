// A stand-in for the CUDA runtime, on which the real kernels and the real scheduler run.
//
// It is as unkind as CUDA may be. Work runs late, and in any order that streams and events allow.
// VRAM starts as NaN, and only its own GPU can touch it. Kernels cannot touch RAM that is not
// pinned. Freeing memory does not wait for work. Breaking a rule of graph capture is an error.
#pragma once

#include <cstdint>
#include <functional>

struct CUstream_st;

namespace stand_in {

struct Settings {
  uint64_t seed = 1;
  int gpus = 2;  // With none, there is no driver either.
  int capability = 90;
  int64_t vram_bytes = int64_t{2} << 30;  // Of each.
  int64_t pinnable_bytes = INT64_MAX;     // Of RAM that the caller allocated.
  bool memory_operations = true;
  bool faulty_tensor_cores = false;
  int64_t allocations_before_failure = -1;  // Of memory, streams and events. Only that one fails.
  int64_t launches_before_failure = -1;
};

void Configure(const Settings& settings);

struct Usage {
  int64_t vram_bytes;
  int64_t pinned_bytes;
  int64_t waits;  // Calls that blocked a host thread.
  int64_t launches;
};
Usage CurrentUsage();

// Queues a function that can touch the VRAM of the stream's GPU, as a kernel can.
void Launch(CUstream_st* stream, std::function<void()> work);

// Fills VRAM with NaN at once. Any thread may call this, a host step too.
void Poison(uint8_t* start, int64_t bytes);

}  // namespace stand_in
