// The GPU kernels, as host code sees them.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "kernels/codec.h"

namespace tierline::gpu {

// Takes one struct of arguments.h, by value.
struct Kernel {
  const void* function = nullptr;
  int shared_bytes = 0;
};

// The kernels for one form of activations. The grid's z is the operand.
struct FormKernels {
  Kernel one;    // Grid: any x; y is the item.
  Kernel few;    // Grid: any x; y counts kRowKernelItems tokens, or single slots.
  Kernel tiles;  // On tensor cores. Grid: x counts kTileRows rows; y is the tile. May be absent.
};

struct CodecKernels {
  int least_lanes;  // The bounds on Operand::lanes.
  int most_lanes;
  std::vector<FormKernels> integers;
  FormKernels floats;
  Kernel gather;  // Grid: x counts kThreads groups; y is the row's position.
  // Which of `integers` takes all matrices with this one's tables, or -1.
  int (*variant)(const Matrix&);
  // The bytes that Operand::tables must point to a copy of.
  std::span<const uint8_t> (*tables)(const Matrix&);
};

// The first three take a piece of a vector a block, in shared memory that the launch sizes.
// Their grid: x is the piece, y the item and z the operand.
struct VectorKernels {
  Kernel prepare;   // x to inputs: pads, rotates and quantises.
  Kernel activate;  // Gate and up outputs to down inputs. Its operands go by Role.
  Kernel finish;    // Outputs to y: rotates and crops.
  Kernel sum;       // Grid: x counts kThreads columns; any y.
  Kernel route;     // One block.
  Kernel post;      // Any x.
  Kernel upload;    // Any x.
  Kernel mark;      // One block.
};

using CodecTable = std::map<const Codec*, CodecKernels>;

struct Kernels {
  VectorKernels vectors;
  CodecTable codecs;  // Those with Codec::on_gpu.
};

// Only a build with CUDA defines this.
Kernels AllKernels();

}  // namespace tierline::gpu
