#include "policies/range_allocator.h"

namespace tierline {

RangeAllocator::RangeAllocator(int64_t capacity) { AddHole({0, capacity}); }

std::optional<Range> RangeAllocator::Allocate(int64_t bytes) {
  const auto best = holes_by_size_.lower_bound({bytes, 0});
  if (best == holes_by_size_.end()) return std::nullopt;
  const Range hole{best->second, best->first};
  RemoveHole(hole);
  AddHole({hole.offset + bytes, hole.bytes - bytes});
  return Range{hole.offset, bytes};
}

void RangeAllocator::Free(Range range) {
  if (const auto next = holes_by_offset_.find(range.offset + range.bytes);
      next != holes_by_offset_.end()) {
    range.bytes += next->second;
    RemoveHole({next->first, next->second});
  }
  if (auto before = holes_by_offset_.lower_bound(range.offset);
      before != holes_by_offset_.begin()) {
    --before;
    if (const Range hole{before->first, before->second}; hole.offset + hole.bytes == range.offset) {
      range = {hole.offset, hole.bytes + range.bytes};
      RemoveHole(hole);
    }
  }
  AddHole(range);
}

void RangeAllocator::AddHole(Range hole) {
  if (hole.bytes == 0) return;
  holes_by_offset_.emplace(hole.offset, hole.bytes);
  holes_by_size_.emplace(hole.bytes, hole.offset);
}

void RangeAllocator::RemoveHole(Range hole) {
  holes_by_offset_.erase(hole.offset);
  holes_by_size_.erase({hole.bytes, hole.offset});
}

}  // namespace tierline
