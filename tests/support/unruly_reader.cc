#include "tests/support/unruly_reader.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "io/file.h"

namespace tierline {

void UnrulyReader::SetFault(Fault fault) {
  const absl::MutexLock lock(&mutex_);
  fault_ = std::move(fault);
}

void UnrulyReader::SetStalled(bool stalled) {
  const absl::MutexLock lock(&mutex_);
  stalled_ = stalled;
}

std::vector<ReadOp> UnrulyReader::started() {
  const absl::MutexLock lock(&mutex_);
  return started_;
}

void UnrulyReader::Submit(std::span<const ReadOp> reads, std::vector<ReadResult>& refused) {
  const absl::MutexLock lock(&mutex_);
  for (const ReadOp& read : reads) {
    if (!stalled_ && random_.Below(50) == 0) {
      refused.push_back({read.tag, -EAGAIN});
      continue;
    }
    std::fill_n(read.buffer, read.bytes, 0xFF);
    if (logs_) started_.push_back(read);
    running_.push_back(read);
    submitted_.Signal();
  }
}

void UnrulyReader::Reap(bool wait, std::vector<ReadResult>& ended) {
  if (wait) std::this_thread::sleep_for(delay_);
  const absl::MutexLock lock(&mutex_);
  while (wait && running_.empty()) submitted_.Wait(&mutex_);
  for (int64_t count = (wait ? 1 : 0) + (stalled_ ? 0 : random_.Below(3));
       count > 0 && !running_.empty(); --count) {
    std::swap(running_[random_.Below(std::ssize(running_))], running_.back());
    const ReadOp read = running_.back();
    running_.pop_back();
    if (const int error = fault_ ? fault_(read) : 0; error != 0) {
      ended.push_back({read.tag, -error});
      continue;
    }
    const int64_t bytes = random_.Below(8) != 0
                              ? read.bytes
                              : (1 + random_.Below(read.bytes / kPageBytes)) * kPageBytes;
    const ssize_t got = pread(read.descriptor, read.buffer, bytes, read.offset);
    ended.push_back({read.tag, got < 0 ? -errno : got});
  }
}

}  // namespace tierline
