#include "tools/command/host_memory.h"

#include <algorithm>

#include "io/sizes.h"

namespace tierline {
namespace {

// Compute buffers differ between builds, so these are bounds. docs/serving.md has what was
// measured.
constexpr int64_t kProgramBytes = 64 * kMiB;
constexpr int64_t kBytesPerWord = 600;
constexpr int64_t kBytesPerTensor = 48 * kKiB;  // Of graphs and their schedules.
constexpr int64_t kWidestVectors = 14;

int64_t FloatsPerToken(const Manifest& manifest, const HostSettings& settings,
                       const Attention& attention) {
  int64_t widest = 0;
  int64_t expert = 0;
  for (const Weight& weight : manifest.weights) {
    if (weight.kind() == WeightClass::kExpert) expert = std::max(expert, weight.rows + weight.cols);
    if (weight.kind() == WeightClass::kSpine) widest = std::max({widest, weight.rows, weight.cols});
  }
  const Metadata& metadata = manifest.metadata;
  const auto heads = [&](const char* key) {
    return std::clamp<int64_t>(metadata.Integer(metadata.ModelKey(key)).value_or(64), 1, 1024);
  };
  // Masks, an indexer's scores, and without flash attention every head's.
  const int64_t for_each_cell =
      2 + (attention.indexer_values > 0 ? heads("attention.indexer.head_count") : 0) +
      (settings.flash_attention ? 0 : heads("attention.head_count"));
  return std::max(kWidestVectors * widest, 4 * widest + 3 * expert * manifest.experts_used) +
         for_each_cell * settings.usage.context;
}

}  // namespace

HostMemory HostMemory::Of(const Manifest& manifest, const HostSettings& settings) {
  const Usage& usage = settings.usage;
  Attention attention = Attention::Of(manifest);
  attention.window_tokens =
      settings.full_windows ? usage.context : attention.window_tokens * usage.sequences;
  Usage shared = usage;
  shared.context = RoundUp(usage.context, 256);
  shared.sequences = 1;
  const KvPlan kv(attention, shared, settings.micro_batch);
  const int embedding = manifest.FirstOf(WeightClass::kEmbedding);
  const int64_t words = embedding >= 0 ? manifest.weights[embedding].rows : 0;
  const int64_t outputs = int64_t{usage.sequences} * usage.tokens_checked();
  return {
      .program_bytes = kProgramBytes + words * (kBytesPerWord + 32 * outputs) +
                       std::ssize(manifest.weights) * kBytesPerTensor,
      .saved_bytes =
          settings.prompt_cache_bytes +
          settings.checkpoints * (usage.sequences * attention.state_bytes + kv.window_bytes),
      // It keeps an indexer's pooled keys beside the raw ones.
      .kv_bytes =
          kv.bytes + kv.window_bytes + 2 * kv.indexer_bytes + usage.sequences * kv.state_bytes,
      .buffer_bytes = 4 * settings.micro_batch * FloatsPerToken(manifest, settings, attention) +
                      3 * usage.sequences * attention.state_bytes / std::max(attention.layers, 1),
      .draft_bytes =
          usage.draft ? kv.draft_bytes + 2 * usage.draft->held_bytes +
                            4 * settings.micro_batch * FloatsPerToken(manifest, settings, attention)
                      : 0};
}

}  // namespace tierline
