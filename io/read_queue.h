// Turns file extents into reads: batched, demand before guesses, complete or failed with a reason.
//
// The queue has no thread. Whoever waits or polls reaps for everyone, because on a machine whose
// cores are all multiplying, a separate thread would be woken late.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "io/container.h"
#include "io/reader.h"
#include "io/sizes.h"
#include "io/timeline.h"

namespace tierline {

// The most that buffered reads hold in the page cache at any time.
inline constexpr int64_t kMaxBufferedBytes = 2 * kMiB;

enum class Priority : uint8_t { kDemand, kGuess };

class ReadGroup;

// A piece of a request, as the queue keeps it.
struct ReadChunk {
  const File* file;
  int64_t offset;
  int64_t needed;  // The rest of the last page may lie beyond the end of the file.
  uint8_t* pages;
  ReadGroup* group;
  bool direct = false;
  int fruitless_tries = 0;
  Timeline::Event event = {};

  int64_t bytes() const { return RoundUp(needed, kPageBytes); }
};

// Reads that are waited for together. Must outlive them, as must their buffers.
class ReadGroup {
 public:
  // Acquire: pairs with the release by the last read, so that the data and status are visible.
  bool done() const { return pending_.load(std::memory_order_acquire) == 0; }
  // Both once done.
  bool failed() const { return failure_.file != nullptr; }
  absl::Status status() const;

 private:
  friend class ReadQueue;

  // Plain data, since a read must be able to end when there is no memory for a message.
  struct Failure {
    const File* file = nullptr;
    int error = 0;  // An errno, or 0 if the file ends before `needed`.
    int64_t needed = 0;
  };

  std::atomic<int64_t> pending_ = 0;
  Failure failure_;
  // Its guesses that have not started lie side by side in the queue, from this one.
  std::list<ReadChunk>::iterator first_guess_;
  mutable int64_t queued_guesses_ = 0;
};

struct ReadRequest {
  Extent extent;
  uint8_t* pages;  // Page-aligned, of extent.paged_bytes(). The data lands extent.lead() bytes in.
  ReadGroup* group;
};

// Thread-safe. No call throws: without memory to queue a read, its group fails.
class ReadQueue {
 public:
  ReadQueue(const Files& files, std::unique_ptr<Reader> reader, Timeline* timeline = nullptr);
  ReadQueue(const ReadQueue&) = delete;
  ReadQueue& operator=(const ReadQueue&) = delete;
  ~ReadQueue() { CancelAll(); }

  // A group's requests come side by side in one call. It may be used again once it is done.
  void Submit(std::span<const ReadRequest> requests, Priority priority);
  // Makes what is left of a guess a demand.
  void Promote(const ReadGroup& group);
  // Fails the reads of a guess that have not started. Returns whether there were any.
  bool Cancel(const ReadGroup& group);

  void Poll();
  // `done` must become true through reads of this queue alone, and must not call the queue.
  void WaitUntil(absl::FunctionRef<bool()> done);
  // Fails the reads that have not started, and waits for those that have.
  void CancelAll();

  std::string_view method() const { return reader_->name(); }

 private:
  using Chunk = ReadChunk;
  // Lists, so that moving a chunk from one to another cannot fail.
  using Chunks = std::list<Chunk>;

  void Queue(const ReadRequest& request, Chunks& queue) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Chunks TakeGuesses(const ReadGroup& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoomFor(const Chunk& chunk, Priority priority) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dispatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Reap(bool wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Settle(const ReadResult& ended) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Finish(const Chunk& chunk, const ReadGroup::Failure& failure)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FinishCancelled(const Chunks& chunks) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Files& files_;
  const std::unique_ptr<Reader> reader_;
  Timeline* const timeline_;
  std::atomic<int64_t> unfinished_ = 0;

  absl::Mutex mutex_;
  absl::CondVar reaped_;
  bool reaping_ ABSL_GUARDED_BY(mutex_) = false;
  Chunks demands_ ABSL_GUARDED_BY(mutex_);
  Chunks guesses_ ABSL_GUARDED_BY(mutex_);
  std::array<Chunks, kMaxReadsInFlight> in_flight_ ABSL_GUARDED_BY(mutex_);  // One for each tag.
  std::vector<int> free_tags_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<ReadOp> batch_ ABSL_GUARDED_BY(mutex_);
  std::vector<ReadResult> refused_ ABSL_GUARDED_BY(mutex_);
  std::vector<ReadResult> ended_;  // Belongs to the thread that set reaping_.
};

}  // namespace tierline
