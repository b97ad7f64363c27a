// Devices and their memory.
#include <cuda.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <vector>

#include "tests/cuda_stand_in/state.h"
#include "tests/cuda_stand_in/threads.h"

namespace stand_in {
namespace {

constexpr size_t kFence = 65536;

struct Block {
  bool Holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start) < bytes;
  }

  uint8_t* start;
  size_t bytes;
  int owner;
  uint8_t* alias = nullptr;  // Always writable. Null if the caller allocated the block.
};

// Changed under both mutexes, and read under either.
std::vector<Block> blocks;
std::mutex blocks_mutex;
int exposed = kPinned;

int64_t BytesOf(int owner, bool registered = false) {
  size_t bytes = 0;
  for (const Block& block : blocks)
    bytes += block.owner == owner && (!registered || block.alias == nullptr) ? block.bytes : 0;
  return static_cast<int64_t>(bytes);
}

cudaError_t Allocate(void** memory, size_t bytes, int owner) {
  if (Fails(state.settings.allocations_before_failure)) return cudaErrorMemoryAllocation;
  const auto map = [&](void* mapped) { return static_cast<uint8_t*>(mapped); };
  uint8_t* alias =
      map(mmap(nullptr, bytes + kFence, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  uint8_t* start = map(mremap(alias, 0, bytes + kFence, MREMAP_MAYMOVE));
  std::memset(alias, 0xFF, bytes);
  if (owner != kPinned) mprotect(start, bytes, PROT_NONE);
  ASAN_POISON_MEMORY_REGION(start + bytes, kFence);
  const std::scoped_lock lock(blocks_mutex);
  blocks.push_back({start, bytes, owner, alias});
  *memory = start;
  return cudaSuccess;
}

cudaError_t Release(void* memory) {
  const auto lock = Enter();
  const std::scoped_lock blocks_lock(blocks_mutex);
  const auto block = std::ranges::find(blocks, memory, &Block::start);
  if (block == blocks.end()) Die("memory was released twice");
  if (block->alias != nullptr) {
    ASAN_UNPOISON_MEMORY_REGION(block->start + block->bytes, kFence);
    for (uint8_t* start : {block->start, block->alias}) munmap(start, block->bytes + kFence);
  }
  blocks.erase(block);
  return cudaSuccess;
}

}  // namespace

std::unique_lock<std::mutex> Enter() {
  if (in_host_function) Die("a host function called CUDA");
  return std::unique_lock(state.mutex);
}

void Configure(const Settings& settings) {
  const auto lock = Enter();
  state.settings = settings;
  state.random = tierline::Random(settings.seed);
  swap_tile_outputs = settings.faulty_tensor_cores;
}

Usage CurrentUsage() {
  const auto lock = Enter();
  Usage usage = state.usage;
  usage.pinned_bytes = BytesOf(kPinned);
  for (const Block& block : blocks) usage.vram_bytes += block.owner != kPinned ? block.bytes : 0;
  return usage;
}

void Poison(uint8_t* start, int64_t bytes) {
  const std::scoped_lock lock(blocks_mutex);
  const Block& block =
      *std::ranges::find_if(blocks, [&](const Block& b) { return b.Holds(start); });
  std::memset(block.alias + (start - block.start), 0xFF, bytes);
}

int OwnerOf(const void* address) {
  static size_t last = 0;
  if (last >= blocks.size() || !blocks[last].Holds(address)) {
    last = std::ranges::find_if(blocks, [&](const Block& b) { return b.Holds(address); }) -
           blocks.begin();
  }
  return last < blocks.size() ? blocks[last].owner : kPageable;
}

void Expose(int device) {
  for (const Block& block : blocks) {
    if (device != exposed && block.owner != kPinned)
      mprotect(block.start, block.bytes,
               block.owner == device ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
  exposed = device;
}

// Another GPU's VRAM faults, and AddressSanitizer guards the ends of blocks.
void CheckAccess(const void* address, size_t bytes) {
  if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0) Die("an access is not aligned");
  if (OwnerOf(address) == kPageable) Die("a kernel touched RAM that is not pinned");
}

}  // namespace stand_in

using stand_in::Enter;
using stand_in::kPinned;
using stand_in::state;

const char* cudaGetErrorString(cudaError_t error) {
  return std::array{"no error",         "invalid argument",       "out of memory",
                    "no driver",        "invalid handle",         "out of resources for a launch",
                    "not in a capture", "outside of the capture", "a stream was not joined"}[error];
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = state.settings.gpus > 0 ? CUDART_VERSION : 0;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, int, int, void*) {
  if (std::string_view(name) != "cuStreamBatchMemOp") return cudaErrorInvalidValue;
  *function = reinterpret_cast<void*>(cuStreamBatchMemOp);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = state.settings.gpus;
  return *count > 0 ? cudaSuccess : cudaErrorInsufficientDriver;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"stand-in", state.settings.capability / 10, state.settings.capability % 10, 2};
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = stand_in::current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  stand_in::current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = Enter();
  *total = state.settings.vram_bytes;
  *free = *total - stand_in::BytesOf(stand_in::current_device);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const auto lock = Enter();
  const int device = stand_in::current_device;
  if (stand_in::BytesOf(device) + static_cast<int64_t>(bytes) > state.settings.vram_bytes)
    return cudaErrorMemoryAllocation;
  return stand_in::Allocate(memory, bytes, device);
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, int /*flags*/) {
  const auto lock = Enter();
  return stand_in::Allocate(memory, bytes, kPinned);
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, int /*flags*/) {
  const auto lock = Enter();
  if (static_cast<int64_t>(bytes) >
      state.settings.pinnable_bytes - stand_in::BytesOf(kPinned, true))
    return cudaErrorMemoryAllocation;
  const std::scoped_lock blocks_lock(stand_in::blocks_mutex);
  stand_in::blocks.push_back({static_cast<uint8_t*>(memory), bytes, kPinned});
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** mapped, void* memory, int /*flags*/) {
  *mapped = memory;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) { return stand_in::Release(memory); }
cudaError_t cudaFreeHost(void* memory) { return stand_in::Release(memory); }
cudaError_t cudaHostUnregister(void* memory) { return stand_in::Release(memory); }

// oneTBB can lose an observer's 40 bytes when an arena ends while a worker is leaving it.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:tbb::detail::r1::observe";
}
