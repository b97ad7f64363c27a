// Brings a list of units through memory, in whatever order they become ready.
#pragma once

#include <span>
#include <vector>

#include "policies/stream_window.h"
#include "runtime/unit_cache.h"

namespace tierline {

struct ReadyUnit {
  size_t index;  // In the list.
  std::span<const uint8_t* const> pieces;
};

// Waits until one of `pins` (null ones aside) has finished reading, and counts the time as a stall.
void WaitForAny(UnitCache& cache, std::span<const Pin> pins);

// The list may be far larger than the cache. The stream never waits for other holders: when leases
// leave it no room, it goes through `spare`, which only operations use.
class UnitStream {
 public:
  // Pins the units that are present, and starts reading the others. The units must be distinct.
  UnitStream(UnitCache& cache, UnitCache& spare, std::span<const UnitKey> units);

  // Lets go of the previous batch and returns the next, of at most `most`; empty at the end.
  absl::StatusOr<std::span<const ReadyUnit>> Next(size_t most);
  // Takes over the pin of a unit in the current batch.
  Pin Keep(size_t position) { return std::move(batch_pins_[position]); }

 private:
  absl::Status StartGroup();
  void ReadMore(UnitCache& cache);
  absl::Status CollectReady(size_t most);

  UnitCache& cache_;
  UnitCache& spare_;
  // Hits, then misses.
  std::vector<UnitKey> units_;
  std::vector<size_t> indices_;
  std::vector<Pin> pins_;
  StreamWindow window_;
  std::vector<ReadyUnit> batch_;
  std::vector<Pin> batch_pins_;
};

}  // namespace tierline
