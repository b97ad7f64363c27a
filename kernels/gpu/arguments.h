// What the GPU kernels are launched with. Every pointer is one that the GPU can follow.
//
// An item is one vector that goes through a matrix: a token, or a token's slot for one expert.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/codec.h"

namespace tierline::gpu {

inline constexpr int kThreads = 256;  // In every block.
inline constexpr int kWarp = 32;
// A thread decodes a group of this many weights of one row at a time.
inline constexpr int kGroupCols = 16;
// Each part of a matrix starts at a multiple of this, and is padded to one.
inline constexpr int kAlignment = 16;
inline constexpr int kMostOperands = 4;
inline constexpr int kRowKernelItems = 4;
// A lane with fewer groups spends its time on adding up, and one with more leaves the GPU idle.
inline constexpr int kGroupsPerLane = 5;
inline constexpr int kTileRows = 128;
inline constexpr int kTileItems = 64;
// A rotation works in shared memory, of which sm_75 gives a block 64 KiB.
inline constexpr int kMostRotatedFloats = 16384;

// A prepared input holds, for each group, 16 floats; or 16 bytes, their scale and their sum.
inline constexpr int kFloatGroupBytes = 64;
inline constexpr int kIntegerGroupBytes = 24;

// What differs between the experts of one weight.
struct Placed {
  std::array<const uint8_t*, kMaxParts> parts;
  std::array<const uint8_t*, 2> scales;  // Of the rotations, by Side.
  int rate;
};

enum Role : uint8_t { kGate, kUp, kDown };

struct alignas(kAlignment) ExpertEntry {
  std::array<Placed, 3> matrices;  // By Role.
  uint32_t stamp;                  // The pass that runs this expert.
};
inline constexpr uint32_t kStampOfCpu = UINT32_MAX;

// Slots that chose one expert: a run of Routing::order.
struct Tile {
  int first;
  int count;
};

struct Routing {
  const int32_t* ids;  // By slot. Null for a dense matrix.
  const ExpertEntry* directory;
  int experts;
  int top_k;
  uint32_t stamp;  // A launch leaves out the experts that have another.

  // Made by the route kernel, for the tile kernel.
  int* order;
  Tile* tiles;
  int* counters;  // Tiles, slots, then one for each expert.
};

// A Rotation without its scales.
struct Turn {
  Hadamard family;
  bool half_scales;
  int radix;
  int block;
  float norm;
  int piece;  // The entries of a vector that one thread block takes.
};

struct Operand {
  Placed placed;  // Unless routed.
  Role role;      // If routed.
  const uint8_t* tables;
  int rows;
  int cols;
  int lanes;  // The threads that share a row in the row kernel: a power of two.
  Turn input;
  Turn output;
  bool floats;  // The form of `inputs`.

  // Each is indexed by item, with the stride that follows it.
  uint8_t* inputs;
  int64_t input_bytes;
  float* outputs;  // Before the output rotation.
  int64_t output_floats;
  float* y;  // After it.
  int y_floats;
};

// For the prepare, multiply, activate and finish kernels.
struct Products {
  std::array<Operand, kMostOperands> operands;
  Routing routing;
  int items;
  const float* x;  // By token.
  int x_floats;
};

// In pinned memory.
struct Alarms {
  uint32_t bad_id;       // Set by a kernel.
  uint32_t call_failed;  // Set by the host, to turn the current call's outputs into NaN.
};

// y[i] is the weighted sum of top_k slots, or one slot if there are no weights.
struct Sum {
  Routing routing;
  const float* slots;
  const float* cpu_slots;
  const float* weights;
  float* y;
  int count;
  int width;
  Alarms* alarms;
  bool host_may_fail;
};

struct Gather {
  Operand operand;
  const int64_t* rows;
  Alarms* alarms;
};

// Both addresses and the size are multiples of four.
struct Move {
  uint8_t* to;
  const uint8_t* from;
  int64_t bytes;
};

// Moves that are known at launch, and a note to leave for the host.
struct Post {
  using Note = std::array<int32_t, 22>;

  std::array<Move, 3> moves;
  Note note;
  Note* note_to;  // May be null.
};

// Moves that the host lists after the launch, so that a graph can be replayed with others.
struct Upload {
  const Move* moves;
  const int32_t* count;
};
// What a block has in flight at once.
inline constexpr int64_t kMostMoveBytes = 32 << 10;

struct Moment {
  int64_t nanoseconds;
  int64_t label;
};

// Notes the time in a ring of moments, which follow one whose label counts them.
struct Mark {
  Moment* moments;
  int64_t capacity;
  int64_t label;
};

}  // namespace tierline::gpu
