#include <absl/synchronization/mutex.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "io/reader.h"

namespace tierline {
namespace {

// Enough for all of a token's table rows at once.
constexpr int kThreads = 16;

class ThreadReader final : public Reader {
 public:
  ThreadReader() {
    waiting_.reserve(kMaxReadsInFlight);
    ended_.reserve(kMaxReadsInFlight);
    for (int i = 0; i < kThreads; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { Serve(stop); });
  }

  std::string_view name() const override { return "threads"; }

  void Submit(std::span<const ReadOp> reads, std::vector<ReadResult>& /*refused*/) override {
    const absl::MutexLock lock(&mutex_);
    waiting_.insert(waiting_.end(), reads.begin(), reads.end());
    for (size_t i = 0; i < reads.size(); ++i) work_arrived_.Signal();
  }

  void Reap(bool wait, std::vector<ReadResult>& ended) override {
    const absl::MutexLock lock(&mutex_);
    while (wait && ended_.empty()) read_ended_.Wait(&mutex_);
    ended.insert(ended.end(), ended_.begin(), ended_.end());
    ended_.clear();
  }

 private:
  void Serve(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] {
      const absl::MutexLock lock(&mutex_);
      work_arrived_.SignalAll();
    });
    const absl::MutexLock lock(&mutex_);
    while (!stop.stop_requested()) {
      if (waiting_.empty()) {
        work_arrived_.Wait(&mutex_);
        continue;
      }
      const ReadOp read = waiting_.front();
      waiting_.erase(waiting_.begin());
      mutex_.Unlock();
      const ssize_t got = pread(read.descriptor, read.buffer, read.bytes, read.offset);
      const int64_t result = got < 0 ? -errno : got;
      mutex_.Lock();
      ended_.push_back({read.tag, result});
      read_ended_.Signal();
    }
  }

  absl::Mutex mutex_;
  absl::CondVar work_arrived_;
  absl::CondVar read_ended_;
  std::vector<ReadOp> waiting_ ABSL_GUARDED_BY(mutex_);
  std::vector<ReadResult> ended_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_;  // Last, so that they stop before the rest is destroyed.
};

}  // namespace

std::unique_ptr<Reader> MakeThreadReader() { return std::make_unique<ThreadReader>(); }

}  // namespace tierline
