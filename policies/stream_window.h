// How far the reads of a list of units run ahead of its consumer. Hits come first in the list.
//
// Units are let go of in groups, and room is taken only between groups. So what is evicted does not
// depend on the order in which reads end, and a simulation gets the same counts.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace tierline {

struct StreamWindow {
  static constexpr int64_t kMostBytesAtOnce = 64 << 20;
  static constexpr size_t kMostMissesHeld = 128;
  static constexpr size_t kLargestGroup = 16;

  // Between groups: how many more units may be given room.
  size_t MayRead() const {
    return std::min(size - held_end, kMostMissesHeld - (held_end - std::max(group_end, hits)));
  }
  // A small pool goes in quarters, so that the drive works on the rest.
  void StartGroup() {
    const size_t held = held_end - group_end;
    group_start = group_end;
    group_end += held_end == size ? held : std::min((held + 3) / 4, kLargestGroup);
  }
  bool holds_more() const { return group_end < held_end; }

  size_t size = 0;
  size_t hits = 0;
  size_t held_end = 0;
  size_t group_start = 0;
  size_t group_end = 0;
};

}  // namespace tierline
