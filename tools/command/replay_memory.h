// The RAM that `replay` keeps for itself. `plan` and `sim` set the same aside, so that they agree.
#pragma once

#include <algorithm>

#include "io/sizes.h"
#include "placement/simulator.h"
#include "tools/command/replay_port.h"

namespace tierline {

// An allowance for the CUDA driver's libraries and context.
inline constexpr int64_t kDriverBytes = 384 * kMiB;

inline int64_t PassTokens(int64_t prompt) {
  return std::clamp<int64_t>(prompt, 1, kMostPassTokens);
}

inline int64_t ReplayRamBytes(int64_t prompt, const Trace* trace) {
  // This program's code, libraries and routing generators.
  constexpr int64_t kReplayBytes = 18 * kMiB;
  return kReplayBytes + Port::RamBytes(PassTokens(prompt)) +
         (trace != nullptr ? 2 * std::ssize(trace->chosen) + 4 * trace->tokens : 0);
}

}  // namespace tierline
