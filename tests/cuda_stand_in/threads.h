// A GPU's threads, as fibers on one CPU thread.
//
// Blocks run in a random order. Within one, each warp runs as far as it can before another starts,
// so a missing barrier gives a wrong result. Shared memory is exactly as large as was asked for,
// and starts as NaN.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace stand_in {

struct Index {
  uint32_t x, y, z;
};
inline Index threadIdx, blockIdx, gridDim;
inline void* shared_memory;
inline bool swap_tile_outputs;  // Makes a faulty GPU.

void WaitForBlock();
// Waits for the whole warp, and returns what each lane gave.
using LaneWords = std::array<uint32_t, 6>;
const std::array<LaneWords, 32>& ShareWithWarp(const LaneWords& own);

// Stops the process unless the access is aligned, and to the running GPU's VRAM or to pinned RAM.
void CheckAccess(const void* address, size_t bytes);
[[noreturn]] void Die(const char* why);

using Thread = std::function<void()>;
using BindArguments = std::function<Thread(const void* arguments)>;
const void* Register(const void* kernel, BindArguments bind);
Thread Bind(const void* kernel, const void* arguments);

void RunGrid(const Thread& thread, Index grid, uint32_t threads, size_t shared_bytes,
             uint64_t seed);

}  // namespace stand_in
