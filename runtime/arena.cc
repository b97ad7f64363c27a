#include "runtime/arena.h"

#include <sys/mman.h>

#include <cerrno>

#include "io/sizes.h"

namespace tierline {

absl::StatusOr<Arena> Arena::Map(int64_t bytes, const Topology& topology) {
  Arena arena;
  if (bytes == 0) return arena;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return SystemError(errno, "cannot reserve " + FormatSize(bytes));
  arena.memory_ = {static_cast<uint8_t*>(memory), Unmap{bytes}};
  // Huge pages spare the kernels their TLB misses, and a direct read most of its page pinning.
  madvise(memory, bytes, MADV_HUGEPAGE);
  topology.Interleave(memory, bytes);
  return arena;
}

void Arena::Unmap::operator()(uint8_t* memory) const { munmap(memory, bytes); }

}  // namespace tierline
