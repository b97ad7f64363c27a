// A pool of memory, the ledger of the units in it, and their reads.
#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>

#include <memory>
#include <span>
#include <vector>

#include "io/read_queue.h"
#include "placement/units.h"
#include "policies/ledger.h"
#include "runtime/counters.h"
#include "runtime/device.h"

namespace tierline {

class UnitCache;

// Waits for reads, and counts the time.
void Stall(ReadQueue& queue, ClassCounters& counters, Timeline& timeline,
           absl::FunctionRef<bool()> done);

// A unit's place in a cache, and the state of its reads.
struct CachedUnit {
  UnitKey key;
  Slot slot;
  absl::InlinedVector<const uint8_t*, 4> pieces;  // In the order of ExtentsOf.
  ReadGroup reads;
  bool guessed = false;
  bool missed = false;  // Read on demand, and not yet counted.
  bool unattended = false;
};

// Keeps a unit in place. Its data is good once its reads are done and their status is OK.
// Letting go of a pin never waits: the cache holds the unit until its reads have ended.
struct Unpin {
  void operator()(const CachedUnit* unit) const;
  UnitCache* cache;
};
using Pin = std::unique_ptr<const CachedUnit, Unpin>;

// Thread-safe.
class UnitCache {
 public:
  struct Context {
    const Manifest& manifest;
    const Plan& plan;
    ReadQueue& queue;
    Counters& counters;
    Timeline& timeline;
  };

  UnitCache(const Context& context, Arena arena,
            std::unique_ptr<EvictionPolicy> policy = MakeLru());

  // Pins those of `units` that are here or on their way. `pins` is indexed like `units`.
  void PinPresent(std::span<const UnitKey> units, std::span<Pin> pins);
  // Pins units in order, reading the absent ones in one batch, until there is no room or
  // `most_bytes` are being read. Returns how far it got.
  size_t PinInOrder(std::span<const UnitKey> units, std::span<Pin> pins, int64_t most_bytes);
  // Pins all of them or none. They must be distinct.
  absl::StatusOr<std::vector<Pin>> PinAll(std::span<const UnitKey> units, absl::Duration timeout);
  void Prefetch(std::span<const UnitKey> units) { StartEarly(units, Priority::kGuess, true); }
  // For units that are certain to be pinned soon, and then count as misses.
  void ReadAhead(std::span<const UnitKey> units) { StartEarly(units, Priority::kDemand, false); }
  // Stops at the first unit that has no room. Returns how many are being read.
  using MayEvict = absl::FunctionRef<bool(size_t unit, Slot victim)>;
  size_t StartEarly(
      std::span<const UnitKey> units, Priority priority, bool guessed,
      MayEvict may_evict = [](size_t, Slot) { return true; });
  // Cancels what it can of the guesses that a layer did not choose. Returns whether any of them,
  // chosen or not, was still being read.
  bool EndGuesses(std::span<const UnitKey> guesses, int layer, std::span<const int32_t> chosen);

  // Memory for a capacity beyond the arena's. It may change only while the capacity is within that.
  void SetExtension(Arena extension);
  // Once this succeeds, nothing lies past the capacity. If pins stay there for `timeout`, the
  // capacity is as it was. For one thread at a time.
  absl::Status Resize(int64_t capacity, absl::Duration timeout);
  int64_t capacity();

  void WithLedger(absl::FunctionRef<void(Ledger&)> use) {
    const absl::MutexLock lock(&mutex_);
    use(ledger_);
  }

  // Waits for the reads that nobody holds a pin for, and so frees their room.
  void FinishGuesses();

  ClassCounters& CountersOf(const UnitKey& unit) const;
  const Arena& arena() const { return arena_; }
  const Context& context() const { return context_; }

 private:
  friend struct Unpin;

  int64_t BytesOf(const UnitKey& unit) const;
  Pin Counted(CachedUnit* unit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  CachedUnit* PinIfPresent(const UnitKey& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  CachedUnit* Admit(
      const UnitKey& key, absl::FunctionRef<bool(Slot)> may_evict = [](Slot) { return true; })
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartReads(Priority priority) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool TryPinAll(std::span<const UnitKey> units, std::vector<CachedUnit*>& held)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Drops the units whose reads were never started, after a failure.
  void ForgetAdmitted() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns false if no room came free in time.
  bool WaitForRoom(absl::Time deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) ABSL_NO_THREAD_SAFETY_ANALYSIS;
  void Release(const CachedUnit& unit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReleaseEndedReads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Context context_;
  const Arena arena_;
  absl::Mutex mutex_;
  absl::CondVar unpinned_;
  Arena extension_ ABSL_GUARDED_BY(mutex_);
  Ledger ledger_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<CachedUnit>> units_ ABSL_GUARDED_BY(mutex_);  // By slot.
  // Units whose reads are under way and that nobody else holds. Each has one pin of the cache's.
  std::vector<CachedUnit*> unattended_ ABSL_GUARDED_BY(mutex_);
  // Admitted but not yet read. Empty whenever the mutex is free.
  std::vector<CachedUnit*> admitted_ ABSL_GUARDED_BY(mutex_);
  std::vector<ReadRequest> requests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tierline
