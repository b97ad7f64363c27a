// The seam between Tierline and the operating system's asynchronous reads.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "io/status.h"

namespace tierline {

// A reader never has more than this many reads at once.
inline constexpr int kMaxReadsInFlight = 128;

struct ReadOp {
  int descriptor;
  int64_t offset;
  int64_t bytes;
  uint8_t* buffer;
  int tag;
};

struct ReadResult {
  int tag;
  int64_t result;  // Bytes read, perhaps fewer than asked for, or a negated errno.
};

// One thread may be in Submit while another is in Reap. The owner reaps every read before it
// destroys the reader. Neither call may throw; their lists have room for every read.
class Reader {
 public:
  virtual ~Reader() = default;

  virtual std::string_view name() const = 0;
  // Starts the reads. Those that cannot start are appended to `refused`, and are never reaped.
  virtual void Submit(std::span<const ReadOp> reads, std::vector<ReadResult>& refused) = 0;
  // Appends the reads that have ended, in any order. With `wait`, blocks until one has.
  virtual void Reap(bool wait, std::vector<ReadResult>& ended) = 0;
};

absl::StatusOr<std::unique_ptr<Reader>> MakeUringReader();
std::unique_ptr<Reader> MakeThreadReader();

enum class IoMethod : uint8_t { kAuto, kUring, kThreads };

// kAuto is io_uring, or threads where the kernel or a sandbox refuses it.
absl::StatusOr<std::unique_ptr<Reader>> MakeReader(IoMethod method);

}  // namespace tierline
