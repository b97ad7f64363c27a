#include "runtime/unit_stream.h"

#include <algorithm>

namespace tierline {
namespace {

// How far a stream reads ahead of its consumer.
constexpr size_t kMostLoading = 128;
constexpr int64_t kMostBytesAtOnce = 64 * kMiB;

}  // namespace

void WaitForAny(UnitCache& cache, std::span<const Pin> pins) {
  const auto is_done = [](const Pin& pin) { return pin && pin->reads.done(); };
  const UnitCache::Context& context = cache.context();
  context.queue.Poll();
  const Pin& any = *std::ranges::find_if(pins, [](const Pin& pin) { return pin != nullptr; });
  Stall(context.queue, cache.CountersOf(any->key), context.timeline,
        [&] { return std::ranges::any_of(pins, is_done); });
}

UnitStream::UnitStream(UnitCache& cache, UnitCache& spare, std::span<const UnitKey> units)
    : cache_(cache), spare_(spare) {
  if (units.empty()) return;
  std::vector<Pin> present(units.size());
  cache.PinPresent(units, present);
  for (size_t i = 0; i < units.size(); ++i) indices_.push_back(i);
  next_ = std::stable_partition(indices_.begin(), indices_.end(),
                                [&](size_t i) { return present[i] != nullptr; }) -
          indices_.begin();
  for (const size_t i : indices_) {
    units_.push_back(units[i]);
    pins_.push_back(std::move(present[i]));
  }
  ReadMore(cache_);
}

absl::StatusOr<std::span<const ReadyUnit>> UnitStream::Next(size_t most) {
  batch_.clear();
  batch_pins_.clear();
  while (first_held_ < next_ && !pins_[first_held_]) ++first_held_;
  if (first_held_ == units_.size()) return batch_;

  ReadMore(cache_);
  for (UnitCache* cache : {&cache_, &spare_}) {
    if (first_held_ < next_) break;
    cache->FinishGuesses();
    ReadMore(*cache);
  }
  if (first_held_ == next_) return OverBudget("no room to read a weight into");
  WaitForAny(cache_, std::span(pins_).subspan(first_held_, next_ - first_held_));
  TIERLINE_TRY(CollectReady(most));
  return batch_;
}

void UnitStream::ReadMore(UnitCache& cache) {
  const auto held = std::span(pins_).subspan(first_held_, next_ - first_held_);
  const size_t loading =
      std::ranges::count_if(held, [](const Pin& pin) { return pin && !pin->reads.done(); });
  const size_t count =
      std::min(units_.size() - next_, kMostLoading - std::min(loading, kMostLoading));
  if (count == 0) return;
  next_ += cache.PinInOrder(std::span(units_).subspan(next_, count),
                            std::span(pins_).subspan(next_, count), kMostBytesAtOnce);
}

absl::Status UnitStream::CollectReady(size_t most) {
  for (size_t i = first_held_; i < next_ && batch_.size() < most; ++i) {
    if (!pins_[i] || !pins_[i]->reads.done()) continue;
    TIERLINE_TRY(pins_[i]->reads.status());
    batch_.push_back({indices_[i], pins_[i]->pieces});
    batch_pins_.push_back(std::move(pins_[i]));
  }
  return absl::OkStatus();
}

}  // namespace tierline
