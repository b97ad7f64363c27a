#include "runtime/device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "io/file.h"
#include "io/sizes.h"
#include "runtime/own_threads.h"

namespace tierline {

void Arena::Touch(int threads) const {
  const int64_t share = RoundUp(CeilDiv(bytes_, threads), 64 * kMiB);
  OnOwnThreads(bytes_ > 0 ? CeilDiv(bytes_, share) : 0, [&](int64_t index) {
    for (int64_t offset = index * share; offset < std::min((index + 1) * share, bytes_);
         offset += kPageBytes)
      data()[offset] = 0;
  });
}

void Arena::KeepOnly(int64_t bytes) const {
  bytes = std::min(RoundUp(bytes, getpagesize()), bytes_);
  madvise(data(), bytes, MADV_HUGEPAGE);
  // A huge page across the edge would take some of it again.
  madvise(data() + bytes, bytes_ - bytes, MADV_NOHUGEPAGE);
  madvise(data() + bytes, bytes_ - bytes, MADV_DONTNEED);
}

absl::StatusOr<Arena> RamDevice::Allocate(int64_t bytes) {
  if (bytes == 0) return Arena();
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return SystemError(errno, "cannot reserve " + FormatSize(bytes));
  // Huge pages spare the kernels their TLB misses, and a direct read most of its page pinning.
  madvise(memory, bytes, MADV_HUGEPAGE);
  topology_.Interleave(memory, bytes);
  return Arena({static_cast<uint8_t*>(memory), [bytes](uint8_t* start) { munmap(start, bytes); }},
               bytes);
}

}  // namespace tierline
