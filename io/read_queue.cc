#include "io/read_queue.h"

#include <algorithm>
#include <cerrno>
#include <new>

namespace tierline {
namespace {

constexpr int64_t kChunkBytes = kMiB;
constexpr int64_t kMaxDemandBytes = 32 * kMiB;
// A demand may have to wait behind this much, since a started read cannot be recalled.
constexpr int64_t kMaxGuessBytes = 4 * kMiB;
constexpr int kTagsKeptForDemands = kMaxReadsInFlight / 2;
constexpr int kMaxFruitlessTries = 16;

}  // namespace

absl::Status ReadGroup::status() const {
  if (!failed()) return absl::OkStatus();
  if (failure_.error == ECANCELED) return absl::CancelledError("the read was cancelled");
  return failure_.error == 0 ? failure_.file->EndsEarly(failure_.needed)
                             : SystemError(failure_.error, "cannot read " + failure_.file->path());
}

ReadQueue::ReadQueue(const Files& files, std::unique_ptr<Reader> reader, Timeline* timeline)
    : files_(files),
      reader_(std::move(reader)),
      timeline_(timeline != nullptr && timeline->on() ? timeline : nullptr) {
  for (int tag = 0; tag < kMaxReadsInFlight; ++tag) free_tags_.push_back(tag);
  batch_.reserve(kMaxReadsInFlight);
  refused_.reserve(kMaxReadsInFlight);
  ended_.reserve(kMaxReadsInFlight);
}

void ReadQueue::Submit(std::span<const ReadRequest> requests, Priority priority) {
  if (requests.empty()) return;
  const absl::MutexLock lock(&mutex_);
  for (const ReadRequest& request : requests) request.group->failure_ = {};
  for (const ReadRequest& request : requests)
    Queue(request, priority == Priority::kDemand ? demands_ : guesses_);
  Dispatch();
}

void ReadQueue::Queue(const ReadRequest& request, Chunks& queue) {
  const Extent& extent = request.extent;
  const File* file = files_[extent.file].get();
  const int64_t needed = extent.lead() + extent.bytes;
  try {
    for (int64_t done = 0; done < needed; done += kChunkBytes) {
      queue.push_back({file, extent.offset - extent.lead() + done,
                       std::min(kChunkBytes, needed - done), request.pages + done, request.group});
      if (&queue == &guesses_ && request.group->queued_guesses_++ == 0)
        request.group->first_guess_ = std::prev(queue.end());
      ++request.group->pending_;
      ++unfinished_;
    }
  } catch (const std::bad_alloc&) {
    request.group->failure_ = {file, ENOMEM};
  }
}

ReadQueue::Chunks ReadQueue::TakeGuesses(const ReadGroup& group) {
  Chunks taken;
  if (const int64_t count = std::exchange(group.queued_guesses_, 0); count > 0)
    taken.splice(taken.end(), guesses_, group.first_guess_, std::next(group.first_guess_, count));
  return taken;
}

void ReadQueue::Promote(const ReadGroup& group) {
  const absl::MutexLock lock(&mutex_);
  demands_.splice(demands_.end(), TakeGuesses(group));
  Dispatch();
}

bool ReadQueue::Cancel(const ReadGroup& group) {
  const absl::MutexLock lock(&mutex_);
  const Chunks taken = TakeGuesses(group);
  FinishCancelled(taken);
  return !taken.empty();
}

void ReadQueue::Poll() {
  if (unfinished_.load(std::memory_order_relaxed) == 0) return;
  const absl::MutexLock lock(&mutex_);
  if (!reaping_) Reap(false);
}

void ReadQueue::WaitUntil(absl::FunctionRef<bool()> done) {
  const absl::MutexLock lock(&mutex_);
  while (!done()) {
    if (reaping_) {
      reaped_.Wait(&mutex_);
    } else {
      Reap(true);
    }
  }
}

void ReadQueue::CancelAll() {
  {
    const absl::MutexLock lock(&mutex_);
    FinishCancelled(std::exchange(demands_, {}));
    while (!guesses_.empty()) FinishCancelled(TakeGuesses(*guesses_.front().group));
  }
  WaitUntil([this] { return unfinished_ == 0; });
}

bool ReadQueue::HasRoomFor(const Chunk& chunk, Priority priority) const {
  const bool guess = priority == Priority::kGuess;
  const int64_t most = !chunk.file->direct() ? kMaxBufferedBytes
                       : guess               ? kMaxGuessBytes
                                             : kMaxDemandBytes;
  return std::ssize(free_tags_) > (guess ? kTagsKeptForDemands : 0) &&
         bytes_in_flight_ + chunk.bytes() <= most;
}

void ReadQueue::Dispatch() {
  do {
    batch_.clear();
    refused_.clear();
    while (!demands_.empty() || !guesses_.empty()) {
      const Priority priority = demands_.empty() ? Priority::kGuess : Priority::kDemand;
      Chunks& queue = priority == Priority::kDemand ? demands_ : guesses_;
      if (!HasRoomFor(queue.front(), priority)) break;
      const int tag = free_tags_.back();
      free_tags_.pop_back();
      in_flight_[tag].splice(in_flight_[tag].end(), queue, queue.begin());
      Chunk& chunk = in_flight_[tag].front();
      if (priority == Priority::kGuess) {
        --chunk.group->queued_guesses_;
        chunk.group->first_guess_ = queue.begin();
      }
      chunk.direct = chunk.file->direct();
      if (timeline_ != nullptr)
        chunk.event = {"drive", priority == Priority::kDemand ? "read" : "guess", Timeline::Now(),
                       0, chunk.bytes()};
      bytes_in_flight_ += chunk.bytes();
      batch_.push_back({chunk.file->descriptor(), chunk.offset, chunk.bytes(), chunk.pages, tag});
    }
    if (!batch_.empty()) reader_->Submit(batch_, refused_);
    for (const ReadResult& refused : refused_) Settle(refused);
  } while (!refused_.empty());
}

void ReadQueue::Reap(bool wait) {
  reaping_ = true;
  ended_.clear();
  mutex_.Unlock();
  reader_->Reap(wait, ended_);
  mutex_.Lock();
  for (const ReadResult& ended : ended_) Settle(ended);
  reaping_ = false;
  Dispatch();
  reaped_.SignalAll();
}

void ReadQueue::Settle(const ReadResult& ended) {
  Chunks settled = std::exchange(in_flight_[ended.tag], {});
  Chunk& chunk = settled.front();
  free_tags_.push_back(ended.tag);
  bytes_in_flight_ -= chunk.bytes();
  if (timeline_ != nullptr) timeline_->End(chunk.event);
  chunk.file->ForgetPages(chunk.offset, chunk.bytes());
  if (ended.result >= chunk.needed) return Finish(chunk, {});

  const auto error = static_cast<int>(std::max<int64_t>(-ended.result, 0));
  const bool direct_refused = error == EINVAL && chunk.direct;
  if (direct_refused) chunk.file->StopDirectReads();
  // The kernel cancels the queued reads of a thread that exits.
  const bool may_pass =
      error == 0 || direct_refused || error == EINTR || error == EAGAIN || error == ECANCELED;
  const int64_t whole_pages = std::max<int64_t>(ended.result, 0) / kPageBytes * kPageBytes;
  if (!may_pass || (whole_pages == 0 && ++chunk.fruitless_tries > kMaxFruitlessTries))
    return Finish(chunk, {chunk.file, error, chunk.offset + chunk.needed});
  chunk.offset += whole_pages;
  chunk.pages += whole_pages;
  chunk.needed -= whole_pages;
  demands_.splice(demands_.begin(), settled);
}

void ReadQueue::Finish(const Chunk& chunk, const ReadGroup::Failure& failure) {
  if (!chunk.group->failed()) chunk.group->failure_ = failure;
  chunk.group->pending_.fetch_sub(1, std::memory_order_release);
  --unfinished_;
}

void ReadQueue::FinishCancelled(const Chunks& chunks) {
  for (const Chunk& chunk : chunks) Finish(chunk, {chunk.file, ECANCELED});
}

}  // namespace tierline
