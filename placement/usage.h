// What a host will ask of a model, and the room that its attention and its draft then take.
#pragma once

#include <optional>

#include "io/trace.h"
#include "placement/attention.h"
#include "placement/plan_request.h"

namespace tierline {

inline constexpr int64_t kMostContext = 1 << 24;
inline constexpr int kMostSequences = 256;

// A small model that proposes tokens, which one pass of the large one then checks.
struct Draft {
  // The model's own MTP layers, or else one more layer like its last.
  static Draft Mtp(const Manifest& model);
  static Draft InFile(const Manifest& draft, const Manifest& model);

  double tokens_per_pass() const { return 1 + accepted * tokens; }

  int tokens = 3;
  double accepted = 2.0 / 3;
  int64_t held_bytes = 0;  // By the host, beside its compute.
  double step_weights = 0;
  double step_bytes = 0;
  bool is_mtp = true;
  int layers = 1;
  int64_t kv_values = 0;
  int64_t indexer_values = 0;
};

struct Usage {
  int tokens_checked() const { return draft ? 1 + draft->tokens : 1; }

  int64_t context = 0;  // Of each sequence. 0 leaves attention out.
  int sequences = 1;
  int64_t prompt = 2048;
  const Codec* kv_type = FindCodec("F16");
  std::optional<Tier> kv_pin;
  std::optional<Draft> draft;
  const Trace* trace = nullptr;  // In place of generated routing.
};

// Keys and values of full layers go to the KV store. The host keeps the rest beside its compute,
// since every step reads all of it.
struct KvPlan {
  KvPlan() = default;
  KvPlan(const Attention& attention, const Usage& usage, int64_t chunk_tokens);

  int64_t host_bytes() const { return window_bytes + indexer_bytes + state_bytes + draft_bytes; }
  // The `kv-ram` that leaves room for `ram_bytes`.
  int64_t RamBudget() const;

  int64_t bytes_per_token = 0;
  int64_t indexer_bytes_per_token = 0;
  int64_t bytes = 0;  // In the store, for all sequences. RAM and VRAM hold these parts of it:
  int64_t ram_bytes = 0;
  int64_t vram_bytes = 0;
  int64_t window_bytes = 0;
  int64_t indexer_bytes = 0;
  int64_t state_bytes = 0;
  int64_t draft_bytes = 0;  // Its keys, values and indexer.
};

}  // namespace tierline
