#include "runtime/gpu/launcher.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace tierline {
namespace {

using gpu::Operand;
using Operands = absl::InlinedVector<Operand, gpu::kMostOperands>;

constexpr int64_t kPieceFloats = 2048;
// Enough to hide memory latency. With more, each would copy its codec's table for too little work.
constexpr int64_t kBlocksPerMultiprocessor = 8;

Rotation RotationOf(const Matrix& matrix, Side side) {
  if (matrix.codec->rotation != nullptr) return matrix.codec->rotation(matrix, side);
  return side == Side::kInput ? matrix.input_rotation : Rotation{};
}

bool Rotates(const gpu::Turn& turn) { return turn.family != Hadamard::kNone; }

bool SharesInput(const Matrix& a, const Operand& of_a, const Matrix& b, const Operand& of_b) {
  return a.codec->rotation == nullptr && b.codec->rotation == nullptr && of_a.cols == of_b.cols &&
         of_a.floats == of_b.floats && a.input_rotation == b.input_rotation;
}

bool GoesThroughScratch(const GpuTarget& target) {
  return !target.y_in_vram || target.matrix.codec->rotation != nullptr;
}

int64_t MostTiles(int64_t slots, int experts) {
  return std::min(slots, slots / gpu::kTileItems + experts);
}

}  // namespace

gpu::Turn TurnOf(const Rotation& rotation, int64_t length) {
  const int64_t block = std::max<int64_t>(rotation.block, 1);
  const int64_t piece = std::min(std::max(block, kPieceFloats), RoundUp(length, gpu::kGroupCols));
  return {rotation.family,
          rotation.half_scales,
          HadamardRadix(block),
          static_cast<int>(block),
          static_cast<float>(1 / std::sqrt(static_cast<double>(block))),
          static_cast<int>(piece)};
}

const gpu::CodecKernels& Launcher::KernelsOf(const Codec* codec) const {
  return gpu_.kernels().codecs.at(codec);
}

const gpu::FormKernels& Launcher::FormOf(const Matrix& matrix) const {
  const gpu::CodecKernels& kernels = KernelsOf(matrix.codec);
  const int variant = exact_ || kernels.integers.empty() ? -1 : kernels.variant(matrix);
  return variant < 0 ? kernels.floats : kernels.integers[variant];
}

void Launcher::AddTables(const Matrix& matrix, absl::FunctionRef<uint8_t*(int64_t)> allocate) {
  const Rotation& rotation = matrix.input_rotation;
  const size_t scale_bytes = matrix.shape.cols * (rotation.half_scales ? 2 : 4);
  for (const std::span<const uint8_t> bytes :
       {KernelsOf(matrix.codec).tables(matrix),
        std::span(rotation.scales, rotation.scales != nullptr ? scale_bytes : 0)}) {
    if (bytes.empty() || copies_.contains(bytes.data())) continue;
    uint8_t* copy = allocate(std::ssize(bytes));
    gpu_.Copy(stream_, copy, bytes.data(), std::ssize(bytes));
    copies_[bytes.data()] = copy;
  }
}

gpu::Placed Launcher::Place(const Matrix& matrix) const {
  const uint8_t* input_scales = RotationOf(matrix, Side::kInput).scales;
  if (matrix.input_rotation.scales != nullptr) input_scales = copies_.at(input_scales);
  return {
      matrix.parts, {input_scales, RotationOf(matrix, Side::kOutput).scales}, matrix.shape.rate};
}

gpu::ExpertEntry Launcher::EntryOf(const ExpertMatrices& matrices, uint32_t stamp) const {
  gpu::ExpertEntry entry{.stamp = stamp};
  for (size_t role = 0; role < matrices.size(); ++role) {
    if (matrices[role].codec != nullptr) entry.matrices[role] = Place(matrices[role]);
  }
  return entry;
}

Operand Launcher::OperandOf(const Matrix& matrix) const {
  const gpu::CodecKernels& kernels = KernelsOf(matrix.codec);
  const auto [rows, cols, rate] = matrix.shape;
  const int64_t groups = CeilDiv(cols, gpu::kGroupCols);
  const auto lanes = std::bit_floor(static_cast<uint32_t>(groups / gpu::kGroupsPerLane));
  const bool floats = &FormOf(matrix) == &kernels.floats;
  const auto tables = kernels.tables(matrix);
  return {.placed = Place(matrix),
          .tables = tables.empty() ? nullptr : copies_.at(tables.data()),
          .rows = static_cast<int>(rows),
          .cols = static_cast<int>(cols),
          .lanes = std::clamp(static_cast<int>(lanes), kernels.least_lanes, kernels.most_lanes),
          .input = TurnOf(RotationOf(matrix, Side::kInput), cols),
          .output = TurnOf(RotationOf(matrix, Side::kOutput), rows),
          .floats = floats,
          .input_bytes = RoundUp(
              groups * (floats ? gpu::kFloatGroupBytes : gpu::kIntegerGroupBytes), gpu::kAlignment),
          .output_floats = rows};
}

void Launcher::LaunchVectors(const gpu::Kernel& kernel, gpu::Products call,
                             std::span<const Operand> operands, Side side) {
  if (operands.empty()) return;
  std::ranges::copy(operands, call.operands.begin());
  int64_t pieces = 0;
  int floats = 0;
  for (const Operand& operand : operands) {
    const int piece = (side == Side::kInput ? operand.input : operand.output).piece;
    pieces = std::max(pieces, CeilDiv(side == Side::kInput ? operand.cols : operand.rows, piece));
    floats = std::max(floats, piece);
  }
  gpu_.Launch(stream_, {kernel.function, 4 * floats}, {pieces, call.items, std::ssize(operands)},
              call);
}

// Operands of one codec share a launch.
void Launcher::LaunchProducts(gpu::Products call, std::span<const Operand> operands,
                              std::span<const gpu::FormKernels* const> forms, bool batch) {
  const bool routed = call.routing.ids != nullptr;
  for (size_t first = 0; first < operands.size(); ++first) {
    if (std::ranges::count(forms.first(first), forms[first]) > 0) continue;
    Grid grid{.x = 0, .z = 0};
    int64_t most_rows = 0;
    for (size_t i = first; i < operands.size(); ++i) {
      if (forms[i] != forms[first]) continue;
      call.operands[grid.z++] = operands[i];
      grid.x = std::max(grid.x, CeilDiv(operands[i].rows, gpu::kThreads / operands[i].lanes));
      most_rows = std::max<int64_t>(most_rows, operands[i].rows);
    }
    const bool floats = operands[first].floats;
    const gpu::FormKernels& kernels = *forms[first];
    if (batch && kernels.tiles.function != nullptr && (!floats || gpu_.facts().capability >= 80)) {
      grid.x = CeilDiv(most_rows, gpu::kTileRows);
      grid.y = routed ? MostTiles(call.items, call.routing.experts)
                      : CeilDiv(call.items, gpu::kTileItems);
      gpu_.Launch(stream_, kernels.tiles, grid, call);
      continue;
    }
    const bool one = (routed || call.items == 1) && kernels.one.function != nullptr;
    grid.y = routed ? call.items : CeilDiv(call.items, gpu::kRowKernelItems);
    const int64_t wanted =
        CeilDiv(kBlocksPerMultiprocessor * gpu_.facts().multiprocessors, grid.y * grid.z);
    grid.x = CeilDiv(grid.x, CeilDiv(grid.x, wanted));
    gpu_.Launch(stream_, one ? kernels.one : kernels.few, grid, call);
  }
}

int64_t Launcher::TokensThatFit(std::span<const GpuTarget> targets, int64_t scratch_bytes) const {
  int64_t bytes = 0;
  for (const GpuTarget& target : targets) {
    bytes += OperandOf(target.matrix).input_bytes +
             (GoesThroughScratch(target) ? 4 * target.matrix.shape.rows : 0);
  }
  return (scratch_bytes - Scratch::Slack(2 * std::ssize(targets))) / bytes;
}

void Launcher::Multiply(std::span<const GpuTarget> targets, const float* x, int64_t tokens,
                        int64_t cols, bool batch, Scratch scratch) {
  Operands all;
  Operands prepared;
  Operands finished;
  absl::InlinedVector<const gpu::FormKernels*, gpu::kMostOperands> forms;
  for (const GpuTarget& target : targets) {
    Operand operand = OperandOf(target.matrix);
    for (size_t i = 0; i < all.size(); ++i) {
      if (SharesInput(targets[i].matrix, all[i], target.matrix, operand))
        operand.inputs = all[i].inputs;
    }
    if (operand.inputs == nullptr) {
      operand.inputs = scratch.Take<uint8_t>(tokens * operand.input_bytes);
      prepared.push_back(operand);
    }
    operand.outputs = operand.y = target.y;
    operand.y_floats = static_cast<int>(target.rows);
    if (GoesThroughScratch(target)) {
      operand.outputs = scratch.Take<float>(tokens * operand.rows);
      finished.push_back(operand);
    }
    all.push_back(operand);
    forms.push_back(&FormOf(target.matrix));
  }
  const gpu::Products call{
      .items = static_cast<int>(tokens), .x = x, .x_floats = static_cast<int>(cols)};
  LaunchVectors(gpu_.kernels().vectors.prepare, call, prepared, Side::kInput);
  LaunchProducts(call, all, forms, batch);
  LaunchVectors(gpu_.kernels().vectors.finish, call, finished, Side::kOutput);
}

int64_t Launcher::TokensThatFit(const ExpertMatrices& shapes, int experts, int top_k,
                                int64_t extra_bytes, int64_t scratch_bytes) const {
  int64_t bytes = sizeof(int) + sizeof(gpu::Tile);
  for (const Matrix& matrix : shapes) {
    if (matrix.codec != nullptr) bytes += OperandOf(matrix).input_bytes + 4 * matrix.shape.rows;
  }
  return (scratch_bytes - Scratch::Slack(10) - int64_t{4} * (experts + 2)) /
         (top_k * bytes + extra_bytes);
}

Launcher::ExpertWork Launcher::StartExperts(const ExpertMatrices& shapes,
                                            const GpuExpertsCall& call, Scratch scratch) {
  const int64_t slots = call.tokens * call.top_k;
  ExpertWork work{call,
                  {.routing = {call.ids, call.directory, call.experts, call.top_k},
                   .items = static_cast<int>(slots),
                   .x = call.x,
                   .x_floats = static_cast<int>(shapes[gpu::kDown].shape.rows)}};
  auto& operands = work.products.operands;
  for (const gpu::Role role : {gpu::kGate, gpu::kUp, gpu::kDown}) {
    Operand& operand = operands[role];
    if (shapes[role].codec == nullptr) {
      operand.outputs = operands[gpu::kGate].outputs + operands[gpu::kGate].rows / 2;
      operand.output_floats = operands[gpu::kGate].rows;
      continue;
    }
    operand = OperandOf(shapes[role]);
    operand.role = role;
    work.forms[role] = &FormOf(shapes[role]);
    operand.inputs = role == gpu::kUp && SharesInput(shapes[gpu::kGate], operands[gpu::kGate],
                                                     shapes[role], operand)
                         ? operands[gpu::kGate].inputs
                         : scratch.Take<uint8_t>(slots * operand.input_bytes);
    operand.outputs = operand.y = scratch.Take<float>(slots * operand.rows);
    operand.y_floats = operand.rows;
  }
  if (Rotates(operands[gpu::kGate].output) || Rotates(operands[gpu::kUp].output))
    operands[gpu::kDown].input.piece = operands[gpu::kDown].cols;
  if (call.batch) {
    gpu::Routing& routing = work.products.routing;
    routing.order = scratch.Take<int>(slots);
    routing.tiles = scratch.Take<gpu::Tile>(MostTiles(slots, call.experts));
    routing.counters = scratch.Take<int>(call.experts + 2);
    gpu_.Launch(stream_, gpu_.kernels().vectors.route, {}, work.products);
  }
  return work;
}

void Launcher::RunPass(ExpertWork& work, uint32_t stamp) {
  gpu::Products& call = work.products;
  call.routing.stamp = stamp;
  const gpu::VectorKernels& vectors = gpu_.kernels().vectors;
  const std::span<const Operand> operands = call.operands;
  const std::span<const gpu::FormKernels* const> forms = work.forms;
  const size_t firsts = forms[gpu::kUp] != nullptr ? 2 : 1;
  const bool one_input = firsts == 1 || operands[gpu::kUp].inputs == operands[gpu::kGate].inputs;
  const auto down = operands.subspan(gpu::kDown, 1);

  LaunchVectors(vectors.prepare, call, operands.first(one_input ? 1 : 2), Side::kInput);
  LaunchProducts(call, operands.first(firsts), forms.first(firsts), work.call.batch);
  const int piece = down[0].input.piece;
  gpu_.Launch(stream_, {vectors.activate.function, 2 * 4 * piece},
              {CeilDiv(down[0].cols, piece), call.items}, call);
  LaunchProducts(call, down, forms.subspan(gpu::kDown), work.call.batch);
  if (Rotates(down[0].output)) LaunchVectors(vectors.finish, call, down, Side::kOutput);
}

void Launcher::SumExperts(const ExpertWork& work, gpu::Alarms* alarms, bool host_may_fail,
                          const float* cpu_slots) {
  const GpuExpertsCall& call = work.call;
  const Operand& down = work.products.operands[gpu::kDown];
  const int count = call.weights != nullptr ? static_cast<int>(call.tokens) : work.products.items;
  gpu_.Launch(
      stream_, gpu_.kernels().vectors.sum,
      {CeilDiv(down.rows, gpu::kThreads), std::min(count, gpu_.facts().multiprocessors)},
      gpu::Sum{work.products.routing, down.outputs, cpu_slots != nullptr ? cpu_slots : down.outputs,
               call.weights, call.y, count, down.rows, alarms, host_may_fail});
}

void Launcher::Gather(const Matrix& matrix, const int64_t* rows, int64_t count, float* y,
                      gpu::Alarms* alarms) {
  gpu::Gather call{OperandOf(matrix), rows, alarms};
  call.operand.y = y;
  gpu_.Launch(stream_, KernelsOf(matrix.codec).gather,
              {CeilDiv(matrix.shape.cols, int64_t{gpu::kGroupCols} * gpu::kThreads), count}, call);
}

void Launcher::Post(const gpu::Post& post) {
  const int64_t largest = std::ranges::max(post.moves, {}, &gpu::Move::bytes).bytes;
  gpu_.Launch(
      stream_, gpu_.kernels().vectors.post,
      {std::clamp<int64_t>(CeilDiv(largest, gpu::kMostMoveBytes), 1, gpu_.facts().multiprocessors)},
      post);
}

}  // namespace tierline
