#include "runtime/table_cache.h"

#include <algorithm>
#include <cstring>

#include "io/reserve.h"

namespace tierline {
namespace {

constexpr int kRowBits = 44;  // A tensor has fewer elements, and a model fewer than 2^20 weights.

uint64_t KeyOf(TableRow place) {
  return static_cast<uint64_t>(place.weight) << kRowBits | static_cast<uint64_t>(place.row);
}

}  // namespace

TableCache::TableCache(const UnitCache::Context& context, Arena arena)
    : context_(context),
      sizes_(context.plan.table_cache),
      arena_(std::move(arena)),
      rows_(arena_.data() + sizes_.buffers * sizes_.buffer_bytes()),
      counters_(context.counters[WeightClass::kTable]),
      buffers_(sizes_.buffers),
      entries_(sizes_.rows) {
  // The worker could report no failure, so only hints allocate after this.
  ReserveEntries(slots_, entries_.size());
  busy_buffers_.reserve(buffers_.size());
  requests_.reserve(buffers_.size());
  for (int64_t buffer = 0; buffer < sizes_.buffers; ++buffer)
    free_buffers_.push_back(static_cast<int16_t>(buffer));
}

TableCache::~TableCache() {
  {
    const absl::MutexLock lock(&mutex_);
    closing_ = true;
    hinted_.Signal();
  }
  if (worker_.joinable()) worker_.join();
  context_.queue.WaitUntil([&] {
    return std::ranges::all_of(buffers_, [](const Buffer& b) { return b.reads.done(); });
  });
}

void TableCache::Drop(Entry& entry) {
  if (entry.key == kNoKey) return;
  slots_.erase(entry.key);
  if (entry.guessed) ++counters_.guesses_wasted;
  entry = {};
}

void TableCache::Want(Key key, bool guess) {
  if (slots_.contains(key)) return;
  // There are more slots than buffers.
  do {
    next_slot_ = (next_slot_ + 1) % static_cast<int32_t>(entries_.size());
  } while (entries_[next_slot_].buffer >= 0);
  Entry& entry = entries_[next_slot_];
  if (entry.key != kNoKey) ++counters_.evictions;
  Drop(entry);
  slots_[key] = next_slot_;
  entry = {key, busy_buffers_.emplace_back(free_buffers_.back()), !guess, guess};
  free_buffers_.pop_back();

  const auto row = static_cast<int64_t>(key & ((uint64_t{1} << kRowBits) - 1));
  const Extent extent = context_.manifest.weights[key >> kRowBits].RowExtent(0, 0, row, row + 1);
  uint8_t* pages = arena_.data() + entry.buffer * sizes_.buffer_bytes();
  Buffer& buffer = buffers_[entry.buffer];
  buffer.slot = next_slot_;
  buffer.row = {pages + extent.lead(), static_cast<size_t>(extent.bytes)};
  requests_.push_back({extent, pages, &buffer.reads});
  counters_.read_bytes += extent.paged_bytes();
  ++(guess ? counters_.guesses : counters_.misses);
}

// A hint of rows is no gamble, and its reads are too small to delay much.
void TableCache::Submit() {
  context_.queue.Submit(requests_, Priority::kDemand);
  requests_.clear();
}

void TableCache::CollectEnded() {
  std::erase_if(busy_buffers_, [&](int16_t number) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const Buffer& buffer = buffers_[number];
    if (!buffer.reads.done()) return false;
    entries_[buffer.slot].buffer = -1;
    if (!buffer.reads.failed()) {
      std::ranges::copy(buffer.row, RowIn(buffer.slot));
    } else {
      Drop(entries_[buffer.slot]);
    }
    free_buffers_.push_back(number);
    return true;
  });
}

absl::Status TableCache::Read(size_t count, absl::FunctionRef<TableRow(size_t)> row_at,
                              absl::FunctionRef<void(size_t, const uint8_t*)> take) {
  const absl::MutexLock lock(&mutex_);
  size_t wanted = 0;
  for (size_t next = 0; next < count;) {
    // Running further ahead could evict rows before their turn.
    const size_t end = std::min(count, next + entries_.size() / 2);
    for (; wanted < end && !free_buffers_.empty(); ++wanted) Want(KeyOf(row_at(wanted)), false);
    Submit();

    const Buffer* awaited = nullptr;
    for (; next < count; ++next) {
      const auto found = slots_.find(KeyOf(row_at(next)));
      if (found == slots_.end()) {
        wanted = next;
        break;
      }
      Entry& entry = entries_[found->second];
      if (entry.buffer >= 0) {
        awaited = &buffers_[entry.buffer];
        break;
      }
      if (std::exchange(entry.guessed, false)) ++counters_.guesses_used;
      if (!std::exchange(entry.counted, false)) ++counters_.hits;
      take(next, RowIn(found->second));
    }
    wanted = std::max(wanted, next);
    const bool for_row = awaited != nullptr;
    if (!for_row && next < count && free_buffers_.empty())
      awaited = &buffers_[busy_buffers_.front()];
    if (awaited == nullptr) continue;
    Stall(context_.queue, counters_, context_.timeline, [&] { return awaited->reads.done(); });
    const absl::Status status = awaited->reads.status();
    CollectEnded();
    if (for_row) TIERLINE_TRY(status);
  }
  return absl::OkStatus();
}

void TableCache::StartHints(size_t most_in_flight) {
  CollectEnded();
  for (; !hints_.empty() && busy_buffers_.size() < most_in_flight; hints_.pop_front())
    Want(hints_.front(), true);
  Submit();
}

void TableCache::Hint(size_t count, absl::FunctionRef<TableRow(size_t)> row_at) {
  const absl::MutexLock lock(&mutex_);
  for (size_t i = 0; i < count && hints_.size() < entries_.size(); ++i)
    hints_.push_back(KeyOf(row_at(i)));
  context_.queue.Poll();
  StartHints(buffers_.size());
  if (hints_.empty()) return;
  // The caller is about to compute, and would look at the queue far too seldom.
  if (!worker_.joinable()) worker_ = std::thread(&TableCache::WorkThroughHints, this);
  hinted_.Signal();
}

void TableCache::WorkThroughHints() {
  const absl::MutexLock lock(&mutex_);
  while (!closing_) {
    if (hints_.empty()) {
      hinted_.Wait(&mutex_);
      continue;
    }
    // Experts need some of the queue too.
    StartHints(buffers_.size() * 3 / 4);
    if (busy_buffers_.empty()) continue;
    const ReadGroup& some = buffers_[busy_buffers_[busy_buffers_.size() / 4]].reads;
    mutex_.Unlock();
    context_.queue.WaitUntil([&] { return some.done(); });
    mutex_.Lock();
  }
}

}  // namespace tierline
