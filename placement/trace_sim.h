// An eviction policy alone on a routing trace, with experts of one size and no weights.
#pragma once

#include <cstdint>

#include "io/trace.h"

namespace tierline {

enum class PolicyChoice : uint8_t { kDefault, kLru, kOptimal };

struct TraceCounts {
  int64_t slots = 0;
  int64_t accesses = 0;
  int64_t misses = 0;
};

// The pool holds that share of the experts, and starts empty. A layer's misses are all added before
// any expert is dropped, so a newcomer may go at once. The first third of the tokens is not
// counted.
TraceCounts SimulateTrace(const Trace& trace, double pool, PolicyChoice policy);

}  // namespace tierline
