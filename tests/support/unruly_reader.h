// A reader that does what the real ones may: finishes late, out of order, short, or not at all.
#pragma once

#include <absl/synchronization/mutex.h>

#include <chrono>
#include <functional>
#include <vector>

#include "io/reader.h"
#include "kernels/random.h"

namespace tierline {

// Poisons each buffer when its read starts, and fills it only when the read is reaped.
class UnrulyReader final : public Reader {
 public:
  // Returns an errno for a read that is to fail, or 0.
  using Fault = std::function<int(const ReadOp&)>;

  // Without a log of the reads that started, it never allocates.
  explicit UnrulyReader(uint64_t seed, bool logs = true) : logs_(logs), random_(seed) {
    running_.reserve(kMaxReadsInFlight);
  }

  void SetFault(Fault fault);
  // Until this is undone, reads end only for a caller that waits.
  void SetStalled(bool stalled);
  // A caller that waits does so for at least this long.
  void SetDelay(std::chrono::microseconds delay) { delay_ = delay; }
  std::vector<ReadOp> started();

  std::string_view name() const override { return "unruly"; }
  void Submit(std::span<const ReadOp> reads, std::vector<ReadResult>& refused) override;
  void Reap(bool wait, std::vector<ReadResult>& ended) override;

 private:
  const bool logs_;
  std::chrono::microseconds delay_{0};
  absl::Mutex mutex_;
  absl::CondVar submitted_;
  Random random_ ABSL_GUARDED_BY(mutex_);
  Fault fault_ ABSL_GUARDED_BY(mutex_);
  bool stalled_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<ReadOp> started_ ABSL_GUARDED_BY(mutex_);
  std::vector<ReadOp> running_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tierline
