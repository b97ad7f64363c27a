#include "placement/usage.h"

#include <algorithm>

#include "io/sizes.h"

namespace tierline {
namespace {

// Adds the weights for which `runs` holds, and returns their size.
template <class Runs>
int64_t AddStep(const Manifest& manifest, Runs runs, Draft& draft) {
  int64_t bytes = 0;
  for (const Weight& weight : manifest.weights) {
    if (!runs(weight)) continue;
    bytes += weight.file_bytes;
    const double share = weight.kind() == WeightClass::kExpert
                             ? static_cast<double>(manifest.experts_used) / weight.count()
                             : static_cast<double>(manifest.IsDense(weight));
    draft.step_bytes += share * static_cast<double>(weight.file_bytes);
    draft.step_weights += share * static_cast<double>(weight.rows * weight.cols * weight.count());
  }
  return bytes;
}

void AddHead(const Manifest& model, Draft& draft) {
  const WeightClass head = model.tied_head ? WeightClass::kEmbedding : WeightClass::kHead;
  AddStep(model, [&](const Weight& weight) { return weight.kind() == head; }, draft);
}

Draft WithOneLayerOfKv(const Attention& attention) {
  const int layers = std::max(attention.full_layers, 1);
  return {.kv_values = attention.full_values / layers,
          .indexer_values = attention.indexer_values / layers};
}

}  // namespace

Draft Draft::Mtp(const Manifest& model) {
  const Attention attention = Attention::Of(model);
  Draft draft = WithOneLayerOfKv(attention);
  const bool has_own = model.layer_count > attention.layers;
  const auto runs = [&](const Weight& weight) {
    return weight.place.layer == attention.layers - (has_own ? 0 : 1) &&
           weight.name.find("embed_tokens") == std::string::npos &&
           weight.name.find("shared_head_head") == std::string::npos;
  };
  const int64_t bytes = AddStep(model, runs, draft);
  draft.held_bytes = has_own ? 0 : bytes;
  AddHead(model, draft);
  return draft;
}

Draft Draft::InFile(const Manifest& draft, const Manifest& model) {
  const bool is_mtp = draft.metadata.Integer(draft.metadata.ModelKey("nextn_predict_layers")) > 0;
  const Attention own = Attention::Of(draft);
  Draft result = is_mtp ? WithOneLayerOfKv(Attention::Of(model))
                        : Draft{.is_mtp = false,
                                .layers = own.layers,
                                .kv_values = own.full_values + own.window_values,
                                .indexer_values = own.indexer_values};
  result.held_bytes = AddStep(draft, [](const Weight&) { return true; }, result);
  if (draft.tied_head && draft.FirstOf(WeightClass::kEmbedding) < 0) AddHead(model, result);
  return result;
}

KvPlan::KvPlan(const Attention& attention, const Usage& usage, int64_t chunk_tokens) {
  const auto bytes_of = [&](int64_t values) {
    return CeilDiv(values, usage.kv_type->block_cols) * usage.kv_type->block_bytes;
  };
  bytes_per_token = bytes_of(attention.full_values);
  indexer_bytes_per_token = bytes_of(attention.indexer_values);
  const int64_t tokens = usage.context * usage.sequences;
  if (tokens == 0) return;
  ram_bytes = bytes = tokens * bytes_per_token;
  indexer_bytes = tokens * indexer_bytes_per_token;
  // As in llama.cpp, a window also has room for a chunk, in steps of 256 tokens.
  const int64_t cells = std::min(tokens, attention.window_tokens * usage.sequences + chunk_tokens);
  window_bytes = RoundUp(cells, 256) * bytes_of(attention.window_values);
  // A state cannot be rewound, so each token that may be rejected needs a copy.
  state_bytes = attention.state_bytes * usage.sequences * usage.tokens_checked();
  if (usage.draft)
    draft_bytes = tokens * bytes_of(usage.draft->kv_values + usage.draft->indexer_values);
}

// A sixteenth is for bookkeeping, and 12 MiB are buffers.
int64_t KvPlan::RamBudget() const {
  return bytes > 0 ? RoundUp((ram_bytes + ram_bytes / 128 + 16 * kMiB) / 15 * 16, kMiB) : 0;
}

}  // namespace tierline
