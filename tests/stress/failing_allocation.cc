#include "tests/stress/failing_allocation.h"

#include <cstdlib>
#include <new>

namespace tierline {
namespace {

thread_local FailingAllocations* failing_here = nullptr;
thread_local int64_t requested_bytes = 0;

}  // namespace

int64_t RequestedBytes() { return requested_bytes; }

FailingAllocations::FailingAllocations(int64_t allowed, bool lasting)
    : allowed_(allowed), lasting_(lasting) {
  failing_here = this;
}

FailingAllocations::~FailingAllocations() { failing_here = nullptr; }

bool FailingAllocations::FailsNext() {
  if (allowed_-- > 0 || (any_failed() && !lasting_)) return false;
  ++failures_;
  return true;
}

}  // namespace tierline

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  tierline::requested_bytes += static_cast<int64_t>(bytes);
  const bool fails = tierline::failing_here != nullptr && tierline::failing_here->FailsNext();
  return fails ? nullptr : std::malloc(bytes);
}

void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

// Out of line, or GCC takes the pairing of new and free for a mistake.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
