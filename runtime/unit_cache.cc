#include "runtime/unit_cache.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "io/reserve.h"
#include "io/sizes.h"

namespace tierline {

void Unpin::operator()(const CachedUnit* unit) const {
  const absl::MutexLock lock(&cache->mutex_);
  cache->Release(*unit);
}

void Stall(ReadQueue& queue, ClassCounters& counters, Timeline& timeline,
           absl::FunctionRef<bool()> done) {
  if (done()) return;
  const int64_t start = Timeline::Now();
  queue.WaitUntil(done);
  counters.stall_nanoseconds += Timeline::Now() - start;
  timeline.End({"stall", "wait for the drive", start});
}

UnitCache::UnitCache(const Context& context, Arena arena, std::unique_ptr<EvictionPolicy> policy)
    : context_(context), arena_(std::move(arena)), ledger_(arena_.size(), std::move(policy)) {
  ledger_.on_eviction = [this](const UnitKey& unit) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    ++CountersOf(unit).evictions;
    if (units_[*ledger_.Find(unit)]->guessed) ++CountersOf(unit).guesses_wasted;
  };
}

ClassCounters& UnitCache::CountersOf(const UnitKey& unit) const {
  return context_.counters[unit.is_expert() ? WeightClass::kExpert
                                            : context_.manifest.weights[unit.weight].kind()];
}

int64_t UnitCache::BytesOf(const UnitKey& unit) const {
  return UnitBytes(ExtentsOf(unit, context_.manifest, context_.plan));
}

void UnitCache::PinPresent(std::span<const UnitKey> units, std::span<Pin> pins) {
  const absl::MutexLock lock(&mutex_);
  ReleaseEndedReads();
  for (size_t i = 0; i < units.size(); ++i) pins[i] = Counted(PinIfPresent(units[i]));
}

Pin UnitCache::Counted(CachedUnit* unit) {
  if (unit != nullptr) {
    ClassCounters& counters = CountersOf(unit->key);
    ++(std::exchange(unit->missed, false) ? counters.misses : counters.hits);
  }
  return {unit, {this}};
}

size_t UnitCache::PinInOrder(std::span<const UnitKey> units, std::span<Pin> pins,
                             int64_t most_bytes) {
  const absl::MutexLock lock(&mutex_);
  ReleaseEndedReads();
  const absl::Cleanup undo = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { ForgetAdmitted(); };
  const int64_t pinned_before = ledger_.pinned_bytes();
  size_t next = 0;
  for (; next < units.size() && ledger_.pinned_bytes() - pinned_before < most_bytes; ++next) {
    CachedUnit* present = PinIfPresent(units[next]);
    pins[next] = Counted(present != nullptr ? present : Admit(units[next]));
    if (!pins[next]) break;
  }
  StartReads(Priority::kDemand);
  return next;
}

absl::StatusOr<std::vector<Pin>> UnitCache::PinAll(std::span<const UnitKey> units,
                                                   absl::Duration timeout) {
  int64_t bytes = 0;
  for (const UnitKey& unit : units) bytes += BytesOf(unit);
  std::vector<Pin> pins;
  pins.reserve(units.size());
  std::vector<CachedUnit*> held;
  held.reserve(units.size());
  const absl::Time deadline = absl::Now() + timeout;
  const absl::MutexLock lock(&mutex_);
  const absl::Cleanup undo = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { ForgetAdmitted(); };
  while (ReleaseEndedReads(), bytes > ledger_.capacity() || !TryPinAll(units, held)) {
    if (bytes > ledger_.capacity() || ledger_.used_bytes() == 0) {
      return OverBudget(
          "the lease needs %s at once, and the cache has %s; lease less at a time or raise the "
          "budget",
          FormatSize(bytes), FormatSize(ledger_.capacity()));
    }
    if (ledger_.pinned_bytes() == 0) {
      // Only the lease's own units were in the way, by splitting the room.
      ledger_.EvictDownTo(0);
    } else if (!WaitForRoom(deadline)) {
      return absl::UnavailableError(
          "other leases or a running operation hold the room that this lease needs");
    }
  }
  for (CachedUnit* unit : held) pins.push_back(Counted(unit));
  StartReads(Priority::kDemand);
  return pins;
}

bool UnitCache::WaitForRoom(absl::Time deadline) {
  if (unattended_.empty()) return !unpinned_.WaitWithDeadline(&mutex_, deadline);
  mutex_.Unlock();
  const absl::Cleanup relock = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.Lock(); };
  FinishGuesses();
  return true;
}

bool UnitCache::TryPinAll(std::span<const UnitKey> units, std::vector<CachedUnit*>& held) {
  held.clear();
  absl::Cleanup undo = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    ForgetAdmitted();
    for (const CachedUnit* unit : held) {
      // Not Release: waking other waiters for room that they had already seen would never end.
      if (unit != nullptr) ledger_.Unpin(unit->slot);
    }
  };
  // Hits first, so that no miss evicts one.
  for (const UnitKey& unit : units) held.push_back(PinIfPresent(unit));
  for (size_t i = 0; i < units.size(); ++i) {
    if (held[i] == nullptr) held[i] = Admit(units[i]);
    if (held[i] == nullptr) return false;
  }
  std::move(undo).Cancel();
  return true;
}

void UnitCache::ForgetAdmitted() {
  for (const CachedUnit* unit : admitted_) ledger_.Forget(unit->slot);
  admitted_.clear();
}

void UnitCache::SetExtension(Arena extension) {
  const absl::MutexLock lock(&mutex_);
  std::swap(extension_, extension);
}

int64_t UnitCache::capacity() {
  const absl::MutexLock lock(&mutex_);
  return ledger_.capacity();
}

absl::Status UnitCache::Resize(int64_t capacity, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  const absl::MutexLock lock(&mutex_);
  const int64_t before = ledger_.capacity();
  // First, so that no newcomer takes the room that is being waited for.
  ledger_.Resize(capacity);
  unpinned_.SignalAll();
  while (ReleaseEndedReads(), ledger_.HoldsPastCapacity()) {
    if (WaitForRoom(deadline) && absl::Now() < deadline) continue;
    if (!ledger_.HoldsPastCapacity()) break;
    ledger_.Resize(before);
    unpinned_.SignalAll();
    return absl::UnavailableError(
        "leases or a running operation hold memory that the smaller budget must give back");
  }
  return absl::OkStatus();
}

size_t UnitCache::StartEarly(std::span<const UnitKey> units, Priority priority, bool guessed,
                             MayEvict may_evict) {
  if (units.empty()) return 0;
  const absl::MutexLock lock(&mutex_);
  ReleaseEndedReads();
  const absl::Cleanup undo = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { ForgetAdmitted(); };
  int64_t bytes = 0;
  for (size_t i = 0; i < units.size(); ++i) {
    // A long list would evict its own start.
    bytes += BytesOf(units[i]);
    if (bytes > ledger_.capacity() / 2) break;
    if (const auto slot = ledger_.Find(units[i])) {
      ledger_.policy().Expected(*slot);
      ledger_.Pin(*slot);
      ledger_.Unpin(*slot);
      continue;
    }
    CachedUnit* unit = Admit(units[i], [&](Slot victim) { return may_evict(i, victim); });
    if (unit == nullptr) break;
    ledger_.policy().Expected(unit->slot);
    unit->guessed = guessed;
    unit->missed = !guessed;
    if (guessed) ++CountersOf(units[i]).guesses;
    unit->unattended = true;
    unattended_.push_back(unit);
  }
  const size_t started = admitted_.size();
  StartReads(priority);
  return started;
}

bool UnitCache::EndGuesses(std::span<const UnitKey> guesses, int layer,
                           std::span<const int32_t> chosen) {
  if (guesses.empty()) return false;
  const absl::MutexLock lock(&mutex_);
  ReleaseEndedReads();
  bool late = false;
  for (const UnitKey& key : guesses) {
    const auto slot = ledger_.Find(key);
    if (!slot || !units_[*slot]->guessed || units_[*slot]->reads.done()) continue;
    late = true;
    if (key.layer == layer && std::ranges::find(chosen, key.begin) != chosen.end()) continue;
    if (!context_.queue.Cancel(units_[*slot]->reads)) continue;
    ledger_.Forget(*slot);
    ++CountersOf(key).guesses_wasted;
  }
  return late;
}

void UnitCache::FinishGuesses() {
  std::vector<Pin> pins;
  {
    const absl::MutexLock lock(&mutex_);
    pins.reserve(unattended_.size());
    for (CachedUnit* unit : unattended_) {
      unit->unattended = false;
      pins.emplace_back(unit, Unpin{this});
    }
    unattended_.clear();
  }
  for (const Pin& pin : pins) context_.queue.WaitUntil([&] { return pin->reads.done(); });
}

CachedUnit* UnitCache::PinIfPresent(const UnitKey& key) {
  const auto slot = ledger_.Find(key);
  if (!slot) return nullptr;
  CachedUnit* unit = units_[*slot].get();
  ledger_.Pin(*slot);
  if (unit->reads.done() && unit->reads.failed()) {
    ledger_.Forget(*slot);
    ledger_.Unpin(*slot);
    return nullptr;
  }
  if (!std::exchange(unit->guessed, false)) return unit;
  ++CountersOf(key).guesses_used;
  if (!unit->reads.done()) context_.queue.Promote(unit->reads);
  return unit;
}

CachedUnit* UnitCache::Admit(const UnitKey& key, absl::FunctionRef<bool(Slot)> may_evict) {
  units_.resize(std::max(units_.size(), ledger_.slots() + 1));
  Reserve(unattended_, units_.size());
  Reserve(admitted_, admitted_.size() + 1);
  auto made = std::make_unique<CachedUnit>();
  const auto slot = ledger_.Admit(key, BytesOf(key), may_evict);
  if (!slot) return nullptr;
  CachedUnit* unit = (units_[*slot] = std::move(made)).get();
  unit->key = key;
  unit->slot = *slot;
  unit->missed = true;
  return admitted_.emplace_back(unit);
}

void UnitCache::StartReads(Priority priority) {
  requests_.clear();
  for (CachedUnit* unit : admitted_) {
    const int64_t offset = ledger_.RangeOf(unit->slot).offset;
    uint8_t* pages = offset < arena_.size() ? arena_.data() + offset
                                            : extension_.data() + (offset - arena_.size());
    for (const Extent& extent : ExtentsOf(unit->key, context_.manifest, context_.plan)) {
      requests_.push_back({extent, pages, &unit->reads});
      unit->pieces.push_back(pages + extent.lead());
      pages += extent.paged_bytes();
      CountersOf(unit->key).read_bytes += extent.paged_bytes();
    }
  }
  admitted_.clear();
  context_.queue.Submit(requests_, priority);
}

void UnitCache::Release(const CachedUnit& unit) {
  CachedUnit* own = units_[unit.slot].get();
  if (unit.reads.done() || std::exchange(own->unattended, true)) {
    ledger_.Unpin(unit.slot);
  } else {
    unattended_.push_back(own);
  }
  unpinned_.SignalAll();
}

void UnitCache::ReleaseEndedReads() {
  if (unattended_.empty()) return;
  context_.queue.Poll();
  size_t kept = 0;
  for (CachedUnit* unit : unattended_) {
    if (unit->reads.done()) {
      unit->unattended = false;
      ledger_.Unpin(unit->slot);
    } else {
      unattended_[kept++] = unit;
    }
  }
  unattended_.resize(kept);
}

}  // namespace tierline
