#include "policies/range_allocator.h"

#include <algorithm>

#include "io/reserve.h"

namespace tierline {

RangeAllocator::RangeAllocator(int64_t capacity, int64_t seam, std::span<const Range> taken)
    : capacity_(capacity), seam_(seam), taken_(taken.size()) {
  MakeNodesFor(taken_);
  int64_t begin = 0;
  const auto add_holes_until = [&](int64_t end) {
    end = std::min(end, capacity);
    const int64_t middle = std::min(std::max(begin, seam), end);
    AddHole({begin, middle - begin});
    AddHole({middle, end - middle});
  };
  for (const Range& range : taken) {
    add_holes_until(range.offset);
    begin = range.end();
  }
  add_holes_until(capacity);
}

std::optional<Range> RangeAllocator::Allocate(int64_t bytes) {
  const auto best = holes_by_size_.lower_bound({bytes, 0});
  if (best == holes_by_size_.end()) return std::nullopt;
  MakeNodesFor(taken_ + 1);
  ++taken_;
  const Range hole{best->second, best->first};
  RemoveHole(hole);
  AddHole({hole.offset + bytes, hole.bytes - bytes});
  return Range{hole.offset, bytes};
}

void RangeAllocator::Free(Range range) noexcept {
  --taken_;
  if (range.offset >= capacity_) return;
  range.bytes = std::min(range.end(), capacity_) - range.offset;
  if (const auto next = holes_by_offset_.find(range.end());
      next != holes_by_offset_.end() && range.end() != seam_) {
    range.bytes += next->second;
    RemoveHole({next->first, next->second});
  }
  if (auto before = holes_by_offset_.lower_bound(range.offset);
      before != holes_by_offset_.begin() && range.offset != seam_) {
    --before;
    if (const Range hole{before->first, before->second}; hole.end() == range.offset) {
      range = {hole.offset, hole.bytes + range.bytes};
      RemoveHole(hole);
    }
  }
  AddHole(range);
}

void RangeAllocator::MakeNodesFor(size_t ranges) {
  const size_t most_holes = ranges + 2;
  Reserve(spare_nodes_, most_holes);
  while (holes_by_offset_.size() + spare_nodes_.size() < most_holes)
    spare_nodes_.emplace_back(ByOffset{{0, 0}}.extract(0), BySize{{0, 0}}.extract({0, 0}));
}

void RangeAllocator::AddHole(Range hole) {
  if (hole.bytes <= 0) return;
  auto& [by_offset, by_size] = spare_nodes_.back();
  by_offset.key() = hole.offset;
  by_offset.mapped() = hole.bytes;
  by_size.value() = {hole.bytes, hole.offset};
  holes_by_offset_.insert(std::move(by_offset));
  holes_by_size_.insert(std::move(by_size));
  spare_nodes_.pop_back();
}

void RangeAllocator::RemoveHole(Range hole) {
  spare_nodes_.emplace_back(holes_by_offset_.extract(hole.offset),
                            holes_by_size_.extract({hole.bytes, hole.offset}));
}

}  // namespace tierline
