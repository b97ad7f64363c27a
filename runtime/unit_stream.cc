#include "runtime/unit_stream.h"

#include <algorithm>

namespace tierline {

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
  const size_t hits = std::stable_partition(indices_.begin(), indices_.end(),
                                            [&](size_t i) { return present[i] != nullptr; }) -
                      indices_.begin();
  window_ = {.size = units.size(), .hits = hits, .held_end = hits};
  for (const size_t i : indices_) {
    units_.push_back(units[i]);
    pins_.push_back(std::move(present[i]));
  }
  ReadMore(cache_);
  window_.StartGroup();
}

absl::StatusOr<std::span<const ReadyUnit>> UnitStream::Next(size_t most) {
  batch_.clear();
  batch_pins_.clear();
  while (window_.group_start < window_.group_end && !pins_[window_.group_start])
    ++window_.group_start;
  if (window_.group_start == window_.size) return batch_;
  if (window_.group_start == window_.group_end) TIERLINE_TRY(StartGroup());
  WaitForAny(cache_, std::span(pins_).first(window_.group_end).subspan(window_.group_start));
  TIERLINE_TRY(CollectReady(most));
  return batch_;
}

absl::Status UnitStream::StartGroup() {
  ReadMore(cache_);
  for (UnitCache* cache : {&cache_, &spare_}) {
    if (window_.holds_more()) break;
    cache->FinishGuesses();
    ReadMore(*cache);
  }
  if (!window_.holds_more()) return OverBudget("no room to read a weight into");
  window_.StartGroup();
  return absl::OkStatus();
}

void UnitStream::ReadMore(UnitCache& cache) {
  const size_t count = window_.MayRead();
  if (count == 0) return;
  window_.held_end += cache.PinInOrder(std::span(units_).subspan(window_.held_end, count),
                                       std::span(pins_).subspan(window_.held_end, count),
                                       StreamWindow::kMostBytesAtOnce);
}

absl::Status UnitStream::CollectReady(size_t most) {
  for (size_t i = window_.group_start; i < window_.group_end && batch_.size() < most; ++i) {
    if (!pins_[i] || !pins_[i]->reads.done()) continue;
    TIERLINE_TRY(pins_[i]->reads.status());
    batch_.push_back({indices_[i], pins_[i]->pieces});
    batch_pins_.push_back(std::move(pins_[i]));
  }
  return absl::OkStatus();
}

}  // namespace tierline
