// A matrix times a batch, on tensor cores. A block decodes a strip of 128 rows into shared memory
// once for up to 64 items, and each warp multiplies 16 of those rows.
#pragma once

#include "kernels/gpu/forms.h"
#include "kernels/gpu/operands.h"

namespace tierline::gpu {

// Some groups of each of kLines rows or inputs.
template <class Quad, int kLines>
struct Strip {
  static constexpr int kGroups = 32 / sizeof(Quad);

  TIERLINE_DEVICE void Put(int line, int group, const Group<Quad>& values) {
    quads[line][group] = values.quads;
    scales[group][line] = values.scales;
  }

  // The spare group puts the lines that a warp reads together into different banks.
  alignas(16) std::array<std::array<std::array<Quad, 4>, kGroups + 1>, kLines> quads;
  alignas(16) std::array<std::array<float2, kLines>, kGroups> scales;
};

template <class D, class Form>
struct TileMemory {
  Strip<typename Form::Quad, kTileRows> weights;
  Strip<typename Form::Quad, kTileItems> inputs;
  std::array<int, kTileItems> items;
  std::array<uint32_t, D::kSharedBytes / 4 + 1> table;
};

// A lane's share of the outputs: for every 8 items, two rows times two items.
using TileSums = std::array<std::array<float, 4>, kTileItems / 8>;

TIERLINE_DEVICE int TileRowOfLane() { return Thread() / kWarp * 16 + Thread() % kWarp / 4; }

template <class D, class Form>
TIERLINE_DEVICE void MultiplyStrip(const TileMemory<D, Form>& memory, int groups, int items,
                                   TileSums& sums) {
  const int row = TileRowOfLane();
  const int quarter = Thread() % 4;
  for (int group = 0; group < groups; ++group) {
    const auto upper = memory.weights.quads[row][group][quarter];
    const auto lower = memory.weights.quads[row + 8][group][quarter];
    const std::array<float2, 2> scales = {memory.weights.scales[group][row],
                                          memory.weights.scales[group][row + 8]};
#pragma unroll
    for (int eight = 0; eight < kTileItems / 8; ++eight) {
      if (8 * eight >= items) break;
      const auto dots = Form::template TileDots<D>(
          upper, lower, memory.inputs.quads[8 * eight + row % 8][group][quarter]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[eight][i] =
            Form::template Add<D>(sums[eight][i], dots[i], scales[i / 2],
                                  memory.inputs.scales[group][8 * eight + 2 * quarter + i % 2]);
      }
    }
  }
}

template <class D, class Form>
__global__ void __launch_bounds__(kThreads, 2)
    MultiplyTiles(const __grid_constant__ Products call) {
  const Operand& operand = call.operands[blockIdx.z];
  const Routing& routing = call.routing;
  const bool routed = routing.ids != nullptr;
  const int first_row = BlockX() * kTileRows;
  if (first_row >= operand.rows || (routed && BlockY() >= __ldg(routing.counters))) return;
  const int first = BlockY() * kTileItems;
  const Tile tile =
      routed ? routing.tiles[BlockY()] : Tile{first, min(kTileItems, call.items - first)};
  const auto item_at = [&](int line) {
    const int position = tile.first + min(line, tile.count - 1);
    return routed ? __ldg(routing.order + position) : position;
  };
  Placed placed;
  if (!Find(call, operand, item_at(0), placed)) return;
  auto& memory = *SharedMemory<TileMemory<D, Form>>();
  if (Thread() < kTileItems) memory.items[Thread()] = item_at(Thread());
  const auto decoder = MakeDecoder<D, Form::kUsesShared>(operand, placed, memory.table.data());

  constexpr int kGroups = decltype(memory.weights)::kGroups;
  const int groups = GroupsOf(operand.cols);
  const int input_lines = (tile.count + 7) / 8 * 8;
  TileSums sums{};
  for (int base = 0; base < groups; base += kGroups) {
    __syncthreads();
    for (int i = Thread(); i < kTileRows * kGroups; i += kThreads) {
      const int line = i / (D::kRowsInTile * kGroups) * D::kRowsInTile + i % D::kRowsInTile;
      const int column = base + i / D::kRowsInTile % kGroups;
      if (column >= groups) continue;
      const uint32_t group = column;
      memory.weights.Put(
          line, group - base,
          Form::Weights(decoder, {static_cast<uint32_t>(min(first_row + line, operand.rows - 1)),
                                  group / D::kBlockGroups, group % D::kBlockGroups}));
    }
    for (int i = Thread(); i < input_lines * kGroups; i += kThreads) {
      if (base + i % kGroups >= groups) continue;
      const uint8_t* input = operand.inputs + memory.items[i / kGroups] * operand.input_bytes;
      memory.inputs.Put(i / kGroups, i % kGroups, Form::Input(input, groups, base + i % kGroups));
    }
    __syncthreads();
    MultiplyStrip(memory, min(kGroups, groups - base), tile.count, sums);
  }

#pragma unroll
  for (int i = 0; i < kTileItems / 2; ++i) {
    const int row = first_row + TileRowOfLane() + i / 2 % 2 * 8;
    const int line = i / 4 * 8 + Thread() % 4 * 2 + i % 2;
    if (row < operand.rows && line < tile.count)
      operand.outputs[memory.items[line] * operand.output_floats + row] = sums[i / 4][i % 4];
  }
}

}  // namespace tierline::gpu
