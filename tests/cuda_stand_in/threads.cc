#include "tests/cuda_stand_in/threads.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <numeric>
#include <vector>

#include "kernels/random.h"

namespace stand_in {
namespace {

using boost::context::fiber;

enum class Waits : uint8_t { kForWarp, kForBlock, kForNextBlock };

struct Lane {
  fiber own;
  fiber scheduler;
  Waits waits = Waits::kForNextBlock;
};

// The fibers are reused, and never end: unwinding them would confuse AddressSanitizer.
std::array<Lane, 1024>& lanes = *new std::array<Lane, 1024>;
const Thread* running = nullptr;
std::array<LaneWords, 32> given;
std::array<LaneWords, 32> shared_with_warp;

std::mutex kernels_mutex;
std::map<const void*, BindArguments> kernels;

void Pause(Waits waits) {
  Lane& lane = lanes[threadIdx.x];
  lane.waits = waits;
  lane.scheduler = std::move(lane.scheduler).resume();
}

void Resume(uint32_t index) {
  Lane& lane = lanes[threadIdx.x = index];
  if (!lane.own) {
    lane.own = fiber([&lane](fiber&& scheduler) -> fiber {
      lane.scheduler = std::move(scheduler);
      while (true) {
        (*running)();
        Pause(Waits::kForNextBlock);
      }
    });
  }
  lane.own = std::move(lane.own).resume();
}

Waits RunWarp(uint32_t warp, bool backwards) {
  while (true) {
    for (uint32_t i = 0; i < 32; ++i) Resume(32 * warp + (backwards ? 31 - i : i));
    const Waits waits = lanes[32 * warp].waits;
    for (uint32_t i = 0; i < 32; ++i) {
      if (lanes[32 * warp + i].waits != waits) Die("the lanes of a warp wait for different things");
    }
    if (waits != Waits::kForWarp) return waits;
    shared_with_warp = given;
  }
}

void RunBlock(uint32_t threads, tierline::Random& random) {
  std::vector<uint32_t> warps(threads / 32);
  std::iota(warps.begin(), warps.end(), 0);
  for (size_t ended = 0; ended == 0;) {
    random.Shuffle(std::span(warps));
    for (const uint32_t warp : warps)
      ended += RunWarp(warp, random.Below(2) == 0) == Waits::kForNextBlock ? 1 : 0;
    if (ended != 0 && ended != warps.size()) Die("some warps left while others wait at a barrier");
  }
}

}  // namespace

void Die(const char* why) {
  std::fprintf(stderr, "The stand-in for CUDA stops: %s\n", why);
  std::abort();
}

void WaitForBlock() { Pause(Waits::kForBlock); }

const std::array<LaneWords, 32>& ShareWithWarp(const LaneWords& own) {
  given[threadIdx.x % 32] = own;
  Pause(Waits::kForWarp);
  return shared_with_warp;
}

const void* Register(const void* kernel, BindArguments bind) {
  const std::scoped_lock lock(kernels_mutex);
  kernels.emplace(kernel, std::move(bind));
  return kernel;
}

Thread Bind(const void* kernel, const void* arguments) {
  const std::scoped_lock lock(kernels_mutex);
  return kernels.at(kernel)(arguments);
}

void RunGrid(const Thread& thread, Index grid, uint32_t threads, size_t shared_bytes,
             uint64_t seed) {
  tierline::Random random(seed);
  running = &thread;
  gridDim = grid;
  std::vector<uint8_t> memory(shared_bytes);
  shared_memory = memory.data();
  std::vector<uint32_t> blocks(size_t{grid.x} * grid.y * grid.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  random.Shuffle(std::span(blocks));
  for (const uint32_t block : blocks) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    std::ranges::fill(memory, 0xFF);
    RunBlock(threads, random);
  }
}

}  // namespace stand_in
