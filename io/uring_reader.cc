#include <liburing.h>

#include <cerrno>

#include "io/reader.h"

namespace tierline {
namespace {

constexpr uint64_t kIgnoredTag = ~uint64_t{1};

// The submission and completion rings are separate, so each side needs no lock against the other.
// Buffers are not registered: that would count the whole budget against RLIMIT_MEMLOCK.
class UringReader final : public Reader {
 public:
  UringReader() {
    entries_.reserve(kMaxReadsInFlight);
    setup_result_ = io_uring_queue_init(kMaxReadsInFlight, &ring_, 0);
  }
  UringReader(const UringReader&) = delete;
  UringReader& operator=(const UringReader&) = delete;
  ~UringReader() override {
    if (setup_result_ == 0) io_uring_queue_exit(&ring_);
  }

  // A sandbox can allow the set-up and refuse the rest, and Linux before 5.6 has no plain read.
  // A read of no file that fails for that very reason shows that the whole path works.
  absl::Status Probe() {
    if (setup_result_ != 0) return SystemError(-setup_result_, "io_uring is not available");
    const ReadOp read{-1, 0, 0, nullptr, 0};
    std::vector<ReadResult> ended;
    Submit({&read, 1}, ended);
    while (ended.empty()) Reap(true, ended);
    return ended[0].result == -EBADF
               ? absl::OkStatus()
               : SystemError(static_cast<int>(-ended[0].result), "io_uring cannot read");
  }

  std::string_view name() const override { return "io_uring"; }

  void Submit(std::span<const ReadOp> reads, std::vector<ReadResult>& refused) override {
    entries_.clear();
    for (const ReadOp& read : reads) {
      io_uring_sqe* entry = io_uring_get_sqe(&ring_);
      if (entry == nullptr) {
        refused.push_back({read.tag, -EAGAIN});
        continue;
      }
      io_uring_prep_read(entry, read.descriptor, read.buffer, read.bytes, read.offset);
      entry->user_data = read.tag;
      entries_.push_back(entry);
    }
    int result = 0;
    do {
      result = io_uring_submit(&ring_);
    } while (io_uring_sq_ready(&ring_) > 0 && (result > 0 || result == -EINTR));

    // What the kernel did not take stays in the ring, and must not reach its buffer later.
    for (io_uring_sqe* entry :
         std::span(entries_).last(std::min<size_t>(io_uring_sq_ready(&ring_), entries_.size()))) {
      refused.push_back({static_cast<int>(entry->user_data), result < 0 ? result : -EAGAIN});
      io_uring_prep_nop(entry);
      entry->user_data = kIgnoredTag;
    }
  }

  void Reap(bool wait, std::vector<ReadResult>& ended) override {
    io_uring_cqe* entry = nullptr;
    // A signal ends the wait early; the caller waits again.
    if (wait) io_uring_wait_cqe(&ring_, &entry);
    while (io_uring_peek_cqe(&ring_, &entry) == 0) {
      if (entry->user_data != kIgnoredTag)
        ended.push_back({static_cast<int>(entry->user_data), entry->res});
      io_uring_cqe_seen(&ring_, entry);
    }
  }

 private:
  io_uring ring_{};
  int setup_result_ = 0;
  std::vector<io_uring_sqe*> entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Reader>> MakeUringReader() {
  auto reader = std::make_unique<UringReader>();
  TIERLINE_TRY(reader->Probe());
  return reader;
}

}  // namespace tierline
