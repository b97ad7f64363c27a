// Hands out ranges of one address space. Touches no memory.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <cstdint>
#include <optional>
#include <utility>

namespace tierline {

struct Range {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// Best fit, lowest address first; free neighbours merge. Unlike with size classes, any set of
// ranges that fits the capacity can be placed once the rest are freed.
class RangeAllocator {
 public:
  explicit RangeAllocator(int64_t capacity);

  std::optional<Range> Allocate(int64_t bytes);
  void Free(Range range);

 private:
  void AddHole(Range hole);
  void RemoveHole(Range hole);

  absl::btree_map<int64_t, int64_t> holes_by_offset_;
  absl::btree_set<std::pair<int64_t, int64_t>> holes_by_size_;
};

}  // namespace tierline
