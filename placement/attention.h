// What a model's attention remembers and reads, from its metadata.
#pragma once

#include <string>

#include "io/manifest.h"

namespace tierline {

// Counts of values are for one token, summed over the layers.
struct Attention {
  enum class Certainty : uint8_t {
    kKnown,
    kAssumed,  // The architecture is unknown, and its keys are taken at their usual meaning.
    kUnknown   // Keys are missing or impossible, and nothing is counted.
  };

  static Attention Of(const Manifest& manifest);

  Certainty certainty = Certainty::kUnknown;
  std::string kind = "unknown";  // Such as "grouped, sliding-window".
  int layers = 0;                // That plain decoding runs. A draft's follow them.
  int full_layers = 0;
  int64_t full_values = 0;
  int64_t window_values = 0;
  int64_t window_tokens = 0;
  int64_t indexer_values = 0;
  int64_t indexer_pooling = 1;  // Tokens to a key that a step reads.
  int64_t selected_tokens = 0;  // That a full layer reads; 0 for all.
  double uses_of_value = 1;     // Query heads to a head of keys.
  int64_t state_bytes = 0;      // Of one sequence.
};

}  // namespace tierline
