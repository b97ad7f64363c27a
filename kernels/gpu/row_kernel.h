// A matrix times a few inputs, decoded in registers. Some lanes share each row, and how many
// depends on the shape alone, so an output's bits depend on neither the grid nor the other items.
#pragma once

#include "kernels/gpu/forms.h"
#include "kernels/gpu/operands.h"

namespace tierline::gpu {

template <class D, int kItems>
struct RowMemory {
  std::array<std::array<float, kThreads>, kItems> sums;
  std::array<uint32_t, D::kSharedBytes / 4 + 1> table;
};

// Adds up the `span` / kStep threads, kStep apart, that share a row. The first gets the total.
template <int kStep, int kItems>
TIERLINE_DEVICE void AddLanes(int span, std::array<float, kItems>& sums,
                              std::array<std::array<float, kThreads>, kItems>& shared) {
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    for (int distance = kStep; distance < min(span, kWarp); distance *= 2)
      sums[item] += __shfl_xor_sync(~0U, sums[item], distance);
  }
  if (span <= kWarp) return;
#pragma unroll
  for (int item = 0; item < kItems; ++item) shared[item][Thread()] = sums[item];
  __syncthreads();
  if ((Thread() & (span - 1)) < kStep) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      for (int other = kWarp; other < span; other += kWarp)
        sums[item] += shared[item][Thread() + other];
    }
  }
  __syncthreads();
}

template <class D, class Form, int kItems>
__global__ void __launch_bounds__(kThreads, kItems == 1 && Form::kUsesShared ? 3 : 2)
    MultiplyRows(const __grid_constant__ Products call) {
  const Operand& operand = call.operands[blockIdx.z];
  const bool routed = call.routing.ids != nullptr;
  const int first = BlockY() * (routed ? 1 : kItems);
  const int items = routed ? 1 : min(kItems, call.items - first);
  const int rows_at_once = kThreads / operand.lanes;
  Placed placed;
  if (BlockX() * rows_at_once >= operand.rows || !Find(call, operand, first, placed)) return;
  auto& memory = *SharedMemory<RowMemory<D, kItems>>();
  const auto decoder = MakeDecoder<D, Form::kUsesShared>(operand, placed, memory.table.data());

  // Neighbouring threads read neighbouring bytes: the rows of a tile, or else the groups of a row.
  const int span = operand.lanes * D::kRowsInTile;
  const uint32_t lanes = operand.lanes;
  const uint32_t lane = (Thread() & (span - 1)) / D::kRowsInTile;
  const int own_row = Thread() / span * D::kRowsInTile + Thread() % D::kRowsInTile;
  const uint32_t groups = GroupsOf(operand.cols);
  const uint8_t* inputs = operand.inputs + first * operand.input_bytes;

  for (int base = BlockX() * rows_at_once; base < operand.rows;
       base += static_cast<int>(gridDim.x) * rows_at_once) {
    const int row = min(base + own_row, operand.rows - 1);
    std::array<float, kItems> sums{};
    const auto add = [&](uint32_t group) {
      const auto weights = Form::Weights(
          decoder, {static_cast<uint32_t>(row), group / D::kBlockGroups, lane % D::kBlockGroups});
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        if (item > 0 && item >= items) break;
        const auto input = Form::Input(inputs + item * operand.input_bytes, groups, group);
        sums[item] = Form::template Add<D>(sums[item], Form::Dot(weights.quads, input.quads),
                                           weights.scales, input.scales);
      }
    };
    uint32_t group = lane;
    // With no branch between them, the loads of several groups are in flight together.
    while (kItems == 1 && group + (kGroupsPerLane - 1) * lanes < groups) {
#pragma unroll
      for (int i = 0; i < kGroupsPerLane; ++i, group += lanes) add(group);
    }
#pragma unroll 1
    for (; group < groups; group += lanes) add(group);
    AddLanes<D::kRowsInTile, kItems>(span, sums, memory.sums);
    if (lane != 0 || base + own_row >= operand.rows) continue;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (item < items) operand.outputs[(first + item) * operand.output_floats + row] = sums[item];
    }
  }
}

}  // namespace tierline::gpu
