#include "runtime/unit_cache.h"

#include <algorithm>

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
  if (bytes > arena_.size()) {
    return OverBudget(
        "the lease needs %s at once, and the cache has %s; lease less at a time or raise the "
        "budget",
        FormatSize(bytes), FormatSize(arena_.size()));
  }
  std::vector<Pin> pins;
  pins.reserve(units.size());
  const absl::Time deadline = absl::Now() + timeout;
  const absl::MutexLock lock(&mutex_);
  std::vector<CachedUnit*> held;
  while (ReleaseEndedReads(), !TryPinAll(units, held)) {
    if (!unattended_.empty()) {
      mutex_.Unlock();
      FinishGuesses();
      mutex_.Lock();
    } else if (ledger_.pinned_bytes() == 0) {
      // Only the lease's own units were in the way, by splitting the room.
      ledger_.EvictDownTo(0);
    } else if (unpinned_.WaitWithDeadline(&mutex_, deadline)) {
      return absl::UnavailableError(
          "other leases or a running operation hold the room that this lease needs");
    }
  }
  for (CachedUnit* unit : held) pins.push_back(Counted(unit));
  StartReads(Priority::kDemand);
  return pins;
}

bool UnitCache::TryPinAll(std::span<const UnitKey> units, std::vector<CachedUnit*>& held) {
  held.clear();
  // Hits first, so that no miss evicts one.
  for (const UnitKey& unit : units) held.push_back(PinIfPresent(unit));
  bool fits = true;
  for (size_t i = 0; fits && i < units.size(); ++i) {
    if (held[i] == nullptr) fits = (held[i] = Admit(units[i])) != nullptr;
  }
  if (fits) return true;
  for (const CachedUnit* unit : admitted_) ledger_.Forget(unit->slot);
  admitted_.clear();
  for (const CachedUnit* unit : held) {
    // Not Release: waking other waiters for room that they had already seen would never end.
    if (unit != nullptr) ledger_.Unpin(unit->slot);
  }
  return false;
}

size_t UnitCache::StartEarly(std::span<const UnitKey> units, Priority priority, bool guessed,
                             MayEvict may_evict) {
  if (units.empty()) return 0;
  const absl::MutexLock lock(&mutex_);
  ReleaseEndedReads();
  int64_t bytes = 0;
  for (size_t i = 0; i < units.size(); ++i) {
    // A long list would evict its own start.
    bytes += BytesOf(units[i]);
    if (bytes > arena_.size() / 2) break;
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
    for (const CachedUnit* unit : unattended_) pins.emplace_back(unit, Unpin{this});
    unattended_.clear();
  }
  context_.queue.WaitUntil(
      [&] { return std::ranges::all_of(pins, [](const Pin& pin) { return pin->reads.done(); }); });
}

CachedUnit* UnitCache::PinIfPresent(const UnitKey& key) {
  const auto slot = ledger_.Find(key);
  if (!slot) return nullptr;
  CachedUnit* unit = units_[*slot].get();
  ledger_.Pin(*slot);
  if (unit->reads.done() && !unit->reads.status().ok()) {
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
  const auto slot = ledger_.Admit(key, BytesOf(key), may_evict);
  if (!slot) return nullptr;
  if (*slot >= std::ssize(units_)) units_.resize(*slot + 1);
  CachedUnit* unit = (units_[*slot] = std::make_unique<CachedUnit>()).get();
  unit->key = key;
  unit->slot = *slot;
  unit->missed = true;
  return admitted_.emplace_back(unit);
}

void UnitCache::StartReads(Priority priority) {
  requests_.clear();
  for (CachedUnit* unit : admitted_) {
    uint8_t* pages = arena_.data() + ledger_.RangeOf(unit->slot).offset;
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
  if (unit.reads.done()) {
    ledger_.Unpin(unit.slot);
  } else {
    unattended_.push_back(&unit);
  }
  unpinned_.SignalAll();
}

void UnitCache::ReleaseEndedReads() {
  if (unattended_.empty()) return;
  context_.queue.Poll();
  size_t kept = 0;
  for (const CachedUnit* unit : unattended_) {
    if (unit->reads.done()) {
      ledger_.Unpin(unit->slot);
    } else {
      unattended_[kept++] = unit;
    }
  }
  unattended_.resize(kept);
}

}  // namespace tierline
