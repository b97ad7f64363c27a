// The memory that llama-server takes beside its weights, by its settings.
#pragma once

#include "placement/usage.h"

namespace tierline {

struct HostSettings {
  Usage usage;  // Its context is shared by its sequences.
  int64_t micro_batch = 512;
  int64_t checkpoints = 2;  // For each sequence.
  int64_t prompt_cache_bytes = 0;
  bool flash_attention = true;
  bool full_windows = false;
};

struct HostMemory {
  static HostMemory Of(const Manifest& manifest, const HostSettings& settings);

  // On the GPU, if there is one.
  int64_t beside_compute() const { return kv_bytes + buffer_bytes + draft_bytes; }
  int64_t always_in_ram() const { return program_bytes + saved_bytes; }

  int64_t program_bytes = 0;  // With the tokenizer and the logits.
  int64_t saved_bytes = 0;    // Checkpoints and the prompt cache.
  int64_t kv_bytes = 0;       // With recurrent states.
  int64_t buffer_bytes = 0;
  int64_t draft_bytes = 0;
};

}  // namespace tierline
