// How a block finds the matrix that it works on.
#pragma once

#include "kernels/gpu/decoder.h"

namespace tierline::gpu {

TIERLINE_DEVICE int Thread() { return static_cast<int>(threadIdx.x); }
TIERLINE_DEVICE int BlockX() { return static_cast<int>(blockIdx.x); }
TIERLINE_DEVICE int BlockY() { return static_cast<int>(blockIdx.y); }

// Null if the slot's id is not an expert's.
TIERLINE_DEVICE const ExpertEntry* EntryOf(const Routing& routing, int slot) {
  const int32_t id = __ldg(routing.ids + slot);
  return id >= 0 && id < routing.experts ? routing.directory + id : nullptr;
}

// False if this launch leaves the item out.
TIERLINE_DEVICE bool Find(const Products& call, const Operand& operand, int item, Placed& placed) {
  if (call.routing.ids == nullptr) {
    placed = operand.placed;
    return true;
  }
  const ExpertEntry* entry = EntryOf(call.routing, item);
  if (entry == nullptr || __ldg(&entry->stamp) != call.routing.stamp) return false;
  placed = entry->matrices[operand.role];
  return true;
}

// The whole block calls this. `shared` has room for the decoder's share of its tables.
template <class D, bool kUsesShared>
TIERLINE_DEVICE D MakeDecoder(const Operand& operand, const Placed& placed, uint32_t* shared) {
  if constexpr (kUsesShared && D::kSharedBytes > 0) {
    for (int i = Thread(); i < D::kSharedBytes / 4; i += kThreads)
      shared[i] = LoadAs<uint32_t>(operand.tables + D::kSharedOffset, i);
    __syncthreads();
  }
  return D{Decoder{placed, static_cast<uint32_t>(operand.rows), static_cast<uint32_t>(operand.cols),
                   operand.tables, shared}};
}

}  // namespace tierline::gpu
