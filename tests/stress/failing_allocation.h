// Replaces operator new in the program that links it.
#pragma once

#include <cstdint>

namespace tierline {

// While it lives, this thread's allocations fail, but for the first `allowed`.
class FailingAllocations {
 public:
  // With `lasting`, all later ones fail too, and otherwise only one.
  FailingAllocations(int64_t allowed, bool lasting);
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;
  ~FailingAllocations();

  bool any_failed() const { return failures_ > 0; }
  bool FailsNext();

 private:
  int64_t allowed_;
  int64_t failures_ = 0;
  bool lasting_;
};

// What this thread has asked of operator new so far.
int64_t RequestedBytes();

}  // namespace tierline
