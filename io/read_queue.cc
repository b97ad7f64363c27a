#include "io/read_queue.h"

#include <algorithm>
#include <cerrno>

namespace tierline {
namespace {

constexpr int64_t kChunkBytes = kMiB;
constexpr int64_t kMaxDemandBytes = 32 * kMiB;
// A demand may have to wait behind this much, since a started read cannot be recalled.
constexpr int64_t kMaxGuessBytes = 4 * kMiB;
constexpr int kTagsKeptForDemands = kMaxReadsInFlight / 2;
constexpr int kMaxFruitlessTries = 16;

}  // namespace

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
  for (const ReadRequest& request : requests) {
    const Extent& extent = request.extent;
    if (request.group->pending_ == 0) request.group->status_ = absl::OkStatus();
    const int64_t needed = extent.lead() + extent.bytes;
    for (int64_t done = 0; done < needed; done += kChunkBytes) {
      (priority == Priority::kDemand ? demands_ : guesses_)
          .push_back({files_[extent.file].get(), extent.offset - extent.lead() + done,
                      std::min(kChunkBytes, needed - done), request.pages + done, request.group});
      ++request.group->pending_;
      ++unfinished_;
    }
  }
  Dispatch();
}

void ReadQueue::Promote(const ReadGroup& group) {
  const absl::MutexLock lock(&mutex_);
  const auto belongs = [&](const Chunk& chunk) { return chunk.group == &group; };
  std::ranges::copy_if(guesses_, std::back_inserter(demands_), belongs);
  std::erase_if(guesses_, belongs);
  Dispatch();
}

bool ReadQueue::Cancel(const ReadGroup& group) {
  const absl::MutexLock lock(&mutex_);
  const auto belongs = [&](const Chunk& chunk) { return chunk.group == &group; };
  for (const Chunk& chunk : guesses_) {
    if (belongs(chunk)) Finish(chunk, absl::CancelledError("the guess was wrong"));
  }
  return std::erase_if(guesses_, belongs) > 0;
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
    for (auto* queue : {&demands_, &guesses_}) {
      for (const Chunk& chunk : *queue)
        Finish(chunk, absl::CancelledError("the read was cancelled"));
      queue->clear();
    }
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
      std::deque<Chunk>& queue = priority == Priority::kDemand ? demands_ : guesses_;
      if (!HasRoomFor(queue.front(), priority)) break;
      const int tag = free_tags_.back();
      free_tags_.pop_back();
      Chunk& chunk = in_flight_[tag] = queue.front();
      queue.pop_front();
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
  Chunk chunk = in_flight_[ended.tag];
  free_tags_.push_back(ended.tag);
  bytes_in_flight_ -= chunk.bytes();
  if (timeline_ != nullptr) timeline_->End(chunk.event);
  chunk.file->ForgetPages(chunk.offset, chunk.bytes());
  if (ended.result >= chunk.needed) return Finish(chunk, absl::OkStatus());

  const auto error = static_cast<int>(std::max<int64_t>(-ended.result, 0));
  const bool direct_refused = error == EINVAL && chunk.direct;
  if (direct_refused) chunk.file->StopDirectReads();
  // The kernel cancels the queued reads of a thread that exits.
  const bool may_pass =
      error == 0 || direct_refused || error == EINTR || error == EAGAIN || error == ECANCELED;
  const int64_t whole_pages = std::max<int64_t>(ended.result, 0) / kPageBytes * kPageBytes;
  if (!may_pass || (whole_pages == 0 && ++chunk.fruitless_tries > kMaxFruitlessTries)) {
    return Finish(chunk, error == 0 ? chunk.file->EndsEarly(chunk.offset + chunk.needed)
                                    : SystemError(error, "cannot read " + chunk.file->path()));
  }
  chunk.offset += whole_pages;
  chunk.pages += whole_pages;
  chunk.needed -= whole_pages;
  demands_.push_front(chunk);
}

void ReadQueue::Finish(const Chunk& chunk, const absl::Status& status) {
  chunk.group->status_.Update(status);
  chunk.group->pending_.fetch_sub(1, std::memory_order_release);
  --unfinished_;
}

}  // namespace tierline
