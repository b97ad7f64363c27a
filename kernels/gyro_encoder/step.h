// One step of the Viterbi search over Gyro's 32,768 states, for several blocks at once.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/isa.h"

namespace tierline {

// Two weights in fixed point. Integers give the same path on every instruction set.
using FixedPoint = std::array<int16_t, 2>;

// A state's successors depend only on its low 15 - step_bits bits, called its tail. So a step keeps
// just the cheapest path to each tail, and the way back is worked out again at the end.
struct ViterbiStep {
  static constexpr int kStates = 1 << 15;
  static constexpr int kBlocks = 4;  // They share each load from the table.
  static constexpr int kRun = 16;

  int tails() const { return kStates >> step_bits; }
  // The table is in the order of the search: by run of tails, then by the state's other bits.
  int TableIndex(int tail, int head, int point) const {
    return ((((tail / kRun) << step_bits) + head) * points + point) * kRun + tail % kRun;
  }
  int32_t Cost(int block, int tail, int head) const {
    int32_t cost = before[block * tails() + ((head * tails() + tail) >> step_bits)];
    for (int i = 0; i < 2 * points; ++i) {
      const int error = table[TableIndex(tail, head, i / 2)][i % 2] - targets[block][i / 2][i % 2];
      cost += error * error;
    }
    return cost;
  }

  int step_bits;
  int points;  // Of a state: 1 or 2.
  const FixedPoint* table;
  std::array<const FixedPoint*, kBlocks> targets;
  const int32_t* before;  // Both are blocks x tails.
  int32_t* after;
};

using ViterbiKernel = void (*)(const ViterbiStep&);
TIERLINE_DECLARE_PER_ISA(ViterbiKernel, kViterbiKernel);

}  // namespace tierline
