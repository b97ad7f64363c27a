// How many experts a run of tokens uses in a layer, and from that how often a cache misses.
//
// A cache of c experts holds about what the last T tokens used, where those used c. Its misses are
// then what one more token adds. That is Che's approximation of LRU.
#pragma once

#include <vector>

#include "io/trace.h"

namespace tierline {

class Locality {
 public:
  // Of routing that is fitted to Qwen3.8-Flash-Next.
  static Locality Generated(int experts, int top_k);
  explicit Locality(const Trace& trace);

  // These count shares of a layer's experts. A pass takes `tokens` of each of several sequences.
  double Used(double tokens, int sequences) const;
  double Missed(double cached, double tokens, int sequences) const;

 private:
  double UsedByOne(double tokens) const;

  std::vector<double> used_;  // By the length of a run.
};

}  // namespace tierline
