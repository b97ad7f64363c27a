// The kernels before, between and after matrix products.
#include "kernels/gpu/codec_table.h"
#include "kernels/gpu/forms.h"
#include "kernels/gpu/rotate.h"

namespace tierline::gpu {
namespace {

// The part of a vector that this block takes. It is empty past the vector's end.
struct Piece {
  TIERLINE_DEVICE Piece(const Turn& turn, int length)
      : first(BlockX() * turn.piece), size(min(turn.piece, length - first)) {}

  // Copies the piece to shared memory, with zeros from entry `length` to the end of its last group.
  TIERLINE_DEVICE void Load(const float* vector, int length, float* values) const {
#pragma unroll 5
    for (int i = Thread(); i < GroupsOf(size) * kGroupCols; i += kThreads)
      values[i] = first + i < length ? __ldcg(vector + first + i) : 0;
  }

  int first;
  int size;
};

TIERLINE_DEVICE void StoreInput(const Operand& operand, const Placed& placed, Piece piece,
                                float* values) {
  __syncthreads();
  Rotate(operand.input, Side::kInput, placed.scales[0], piece.first, piece.size, values);
  uint8_t* input = operand.inputs + BlockY() * operand.input_bytes;
  const int groups = GroupsOf(operand.cols);
  for (int group = Thread(); group < GroupsOf(piece.size); group += kThreads) {
    const auto* quads = reinterpret_cast<const float4*>(values) + 4 * group;
    const Floats floats = {quads[0], quads[1], quads[2], quads[3]};
    if (operand.floats) {
      FloatForm::StoreInput(floats, input, groups, piece.first / kGroupCols + group);
    } else {
      IntegerForm::StoreInput(floats, input, groups, piece.first / kGroupCols + group);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2) Prepare(const __grid_constant__ Products call) {
  const Operand& operand = call.operands[blockIdx.z];
  const Piece piece(operand.input, operand.cols);
  Placed placed;
  if (piece.size <= 0 || !Find(call, operand, BlockY(), placed)) return;
  const int64_t token = call.routing.ids != nullptr ? BlockY() / call.routing.top_k : BlockY();
  auto* values = SharedMemory<float>();
  piece.Load(call.x + token * call.x_floats, call.x_floats, values);
  StoreInput(operand, placed, piece, values);
}

// Where one matrix holds gate and up, the up operand has no rotation of its own.
__global__ void __launch_bounds__(kThreads, 2) Activate(const __grid_constant__ Products call) {
  const Operand& down = call.operands[kDown];
  const Piece piece(down.input, down.cols);
  Placed placed;
  if (!Find(call, down, BlockY(), placed)) return;
  const int padded = GroupsOf(piece.size) * kGroupCols;
  auto* values = SharedMemory<float>();
  for (int role = kGate; role <= kUp; ++role) {
    const Operand& operand = call.operands[role];
    piece.Load(operand.outputs + BlockY() * operand.output_floats, down.cols,
               values + role * padded);
  }
  __syncthreads();
#pragma unroll 1
  for (int role = kGate; role <= kUp; ++role) {
    const Turn& turn = call.operands[role].output;
    Rotate(turn, Side::kOutput, EntryOf(call.routing, BlockY())->matrices[role].scales[1], 0,
           turn.block, values + role * padded);
  }
  for (int i = Thread(); i < padded; i += kThreads)
    values[i] = values[i] / (1 + expf(-values[i])) * values[padded + i];
  StoreInput(down, placed, piece, values);
}

__global__ void __launch_bounds__(kThreads, 2) Finish(const __grid_constant__ Products call) {
  const Operand& operand = call.operands[blockIdx.z];
  const Piece piece(operand.output, operand.rows);
  Placed placed;
  if (piece.size <= 0 || !Find(call, operand, BlockY(), placed)) return;
  auto* values = SharedMemory<float>();
  piece.Load(operand.outputs + BlockY() * operand.output_floats, operand.rows, values);
  __syncthreads();
  Rotate(operand.output, Side::kOutput, placed.scales[1], piece.first, piece.size, values);
  float* y = operand.y + int64_t{BlockY()} * operand.y_floats + piece.first;
  for (int i = Thread(); i < min(piece.size, operand.y_floats - piece.first); i += kThreads)
    __stcg(y + i, values[i]);
}

__global__ void __launch_bounds__(kThreads, 2) SumSlots(const __grid_constant__ Sum call) {
  const int col = BlockX() * kThreads + Thread();
  if (col >= call.width) return;
  const float not_a_number = __uint_as_float(~0U);
  const bool failed = call.host_may_fail && __ldcv(&call.alarms->call_failed) != 0;
  const auto value_of = [&](int slot) {
    const ExpertEntry* entry = EntryOf(call.routing, slot);
    if (entry == nullptr) call.alarms->bad_id = 1;
    if (entry == nullptr || failed) return not_a_number;
    const float* slots = __ldg(&entry->stamp) == kStampOfCpu ? call.cpu_slots : call.slots;
    return __ldcg(slots + int64_t{slot} * call.width + col);
  };
  const int top_k = call.routing.top_k;
  for (int i = BlockY(); i < call.count; i += static_cast<int>(gridDim.y)) {
    float sum = call.weights == nullptr ? value_of(i) : 0;
    if (call.weights != nullptr) {
#pragma unroll 5
      for (int slot = i * top_k; slot < (i + 1) * top_k; ++slot)
        sum = fmaf(__ldg(call.weights + slot), value_of(slot), sum);
    }
    __stcg(call.y + int64_t{i} * call.width + col, sum);
  }
}

// Groups slots by expert. Their order varies from run to run, and changes no output.
__global__ void __launch_bounds__(kThreads, 2) Route(const __grid_constant__ Products call) {
  const Routing& routing = call.routing;
  int* cursors = routing.counters + 2;
  for (int i = Thread(); i < routing.experts + 2; i += kThreads) routing.counters[i] = 0;
  __syncthreads();
  for (int slot = Thread(); slot < call.items; slot += kThreads) {
    if (EntryOf(routing, slot) != nullptr) atomicAdd(cursors + routing.ids[slot], 1);
  }
  __syncthreads();
  for (int expert = Thread(); expert < routing.experts; expert += kThreads) {
    const int count = atomicAdd(cursors + expert, 0);
    const int first = atomicAdd(routing.counters + 1, count);
    cursors[expert] = first;
    for (int done = 0; done < count; done += kTileItems)
      routing.tiles[atomicAdd(routing.counters, 1)] = {first + done, min(kTileItems, count - done)};
  }
  __syncthreads();
  for (int slot = Thread(); slot < call.items; slot += kThreads) {
    if (EntryOf(routing, slot) != nullptr)
      routing.order[atomicAdd(cursors + routing.ids[slot], 1)] = slot;
  }
}

}  // namespace

void AddVectorKernels(VectorKernels& kernels) {
  kernels.prepare = {HandleOf(Prepare)};
  kernels.activate = {HandleOf(Activate)};
  kernels.finish = {HandleOf(Finish)};
  kernels.sum = {HandleOf(SumSlots)};
  kernels.route = {HandleOf(Route)};
}

}  // namespace tierline::gpu
