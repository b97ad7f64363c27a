// Hands out ranges of an address space. Touches no memory.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace tierline {

struct Range {
  int64_t end() const { return offset + bytes; }

  int64_t offset = 0;
  int64_t bytes = 0;
};

// Best fit, lowest address first; free neighbours merge. Unlike with size classes, any set of
// ranges that fits the capacity can be placed once the rest are freed, unless it needs room on
// both sides of the seam.
class RangeAllocator {
 public:
  // No range will cross `seam`. Those `taken` are in order, and may reach past the capacity.
  RangeAllocator(int64_t capacity, int64_t seam, std::span<const Range> taken = {});

  std::optional<Range> Allocate(int64_t bytes);
  void Free(Range range) noexcept;

 private:
  using ByOffset = std::map<int64_t, int64_t>;
  using BySize = std::set<std::pair<int64_t, int64_t>>;

  // Free runs in destructors, so the nodes of every hole that there could be are made beforehand.
  void MakeNodesFor(size_t ranges);
  void AddHole(Range hole);
  void RemoveHole(Range hole);

  int64_t capacity_;
  int64_t seam_;
  size_t taken_;
  ByOffset holes_by_offset_;
  BySize holes_by_size_;
  std::vector<std::pair<ByOffset::node_type, BySize::node_type>> spare_nodes_;
};

}  // namespace tierline
