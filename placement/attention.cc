#include "placement/attention.h"

#include <absl/strings/str_join.h>

#include <algorithm>

namespace tierline {
namespace {

struct Architecture {
  std::string_view name;
  // If the file has no pattern, every layer but each n-th slides. 0 means all, and 1 none.
  int window_period = 1;
};

// By their names in GGUF and in transformers.
constexpr auto kArchitectures = std::to_array<Architecture>({
    {"cohere2", 4}, {"deepseek2"},      {"deepseek_v2"}, {"deepseek_v3"},   {"gemma2", 2},
    {"gemma3", 6},  {"glm4moe"},        {"glm4_moe"},    {"gpt-oss", 2},    {"gpt_oss", 2},
    {"granite"},    {"granitemoe"},     {"llama"},       {"minimax-m2"},    {"mistral", 0},
    {"mixtral", 0}, {"olmoe"},          {"qwen2"},       {"qwen2moe"},      {"qwen2_moe"},
    {"qwen3"},      {"qwen3moe"},       {"qwen3_moe"},   {"qwen3next"},     {"qwen3_next"},
    {"qwen35"},     {"qwen35moe"},      {"qwen3_5_moe"}, {"granitehybrid"}, {"qwen4exp"},
    {"qwen4_exp"},  {"qwen4_exp_text"},
});

// Far above any model. They keep every product within 64 bits.
constexpr int64_t kMostLayers = 4096;
constexpr int64_t kMostKeyValue = 1 << 20;
constexpr int64_t kMostValues = 1 << 26;
constexpr int64_t kMostStateBytes = int64_t{1} << 36;

// A key holds one number for all layers, or one for each.
class Keys {
 public:
  explicit Keys(const Metadata& metadata) : metadata_(metadata) {}

  std::span<const int64_t> List(const char* key) const {
    const Value* value = metadata_.Find(metadata_.ModelKey(key));
    return value != nullptr && value->is_array ? value->integers : std::span<const int64_t>();
  }
  int64_t At(const char* key, int64_t layer = 0, int64_t otherwise = 0) {
    const auto list = List(key);
    const int64_t value = layer < std::ssize(list)
                              ? list[layer]
                              : metadata_.Integer(metadata_.ModelKey(key)).value_or(otherwise);
    possible &= value >= 0 && value <= kMostKeyValue;
    return possible ? value : 0;
  }

  bool possible = true;

 private:
  const Metadata& metadata_;
};

// `period` layers in a row end with the one that attends to everything.
bool IsOtherLayer(Keys& keys, const char* flags, int64_t period, int64_t layer) {
  if (!keys.List(flags).empty()) return keys.At(flags, layer) != 0;
  return period == 0 || (layer + 1) % period != 0;
}

int64_t RecurrentLayerBytes(Keys& keys) {
  const int64_t inner = keys.At("ssm.inner_size");
  const int64_t state = keys.At("ssm.state_size");
  const int64_t channels = std::min(inner + 2 * keys.At("ssm.group_count") * state, kMostValues);
  const int64_t history = std::max<int64_t>(keys.At("ssm.conv_kernel") - 1, 0);
  return 4 * (inner * state + history * channels);
}

// The n-gram table's convolution looks back over its kernel, with gaps of one n-gram.
int64_t TableHistoryBytes(Keys& keys) {
  const int64_t taps = std::max<int64_t>(keys.At("ple.conv_kernel") - 1, 0);
  const int64_t width = keys.At("hyper_connection.count", 0, 1) * keys.At("embedding_length");
  return 4 * std::min(taps * keys.At("ple.ngram_size"), kMostKeyValue) *
         std::min(width, kMostValues);
}

void AddIndexer(Keys& keys, int64_t layer, Attention& attention) {
  attention.indexer_values += keys.At("attention.indexer.key_length");
  // Mach-2's dialect counts blocks.
  const int64_t block = keys.At("attention.indexer.block_size");
  attention.selected_tokens = keys.At("attention.indexer.top_k") * std::max<int64_t>(block, 1);
  attention.indexer_pooling =
      std::max({block, keys.At("attention.compress_ratios", layer), int64_t{1}});
}

}  // namespace

Attention Attention::Of(const Manifest& manifest) {
  Keys keys(manifest.metadata);
  const auto* known =
      std::ranges::find(kArchitectures, manifest.metadata.architecture(), &Architecture::name);
  const int64_t layers =
      keys.At("block_count", 0, manifest.layer_count) - keys.At("nextn_predict_layers");
  Attention unknown{.layers = manifest.layer_count};
  if (layers < 1 || layers > kMostLayers) return unknown;

  Attention attention{known != kArchitectures.end() ? Certainty::kKnown : Certainty::kAssumed};
  attention.layers = static_cast<int>(layers);
  attention.window_tokens = keys.At("attention.sliding_window");
  const int64_t window_period = keys.At("attention.sliding_window_pattern", 0,
                                        known != kArchitectures.end() ? known->window_period : 1);
  const int64_t latent = keys.At("attention.kv_lora_rank");
  for (int64_t layer = 0; layer < layers; ++layer) {
    const int64_t heads = keys.At("attention.head_count", layer);
    const int64_t kv_heads = keys.At("attention.head_count_kv", layer, heads);
    if (kv_heads == 0 || IsOtherLayer(keys, "attention.recurrent_layers",
                                      keys.At("full_attention_interval", 0, 1), layer)) {
      attention.state_bytes += RecurrentLayerBytes(keys);
      continue;
    }
    const int64_t usual = keys.At("embedding_length") / std::max<int64_t>(heads, 1);
    const int64_t values = latent > 0 ? latent + keys.At("rope.dimension_count")
                                      : kv_heads * (keys.At("attention.key_length", 0, usual) +
                                                    keys.At("attention.value_length", 0, usual));
    // A latent is every head's key and its value.
    attention.uses_of_value = static_cast<double>(latent > 0 ? 2 * heads : heads / kv_heads);
    if (attention.window_tokens > 0 &&
        IsOtherLayer(keys, "attention.sliding_window_pattern", window_period, layer)) {
      attention.window_values += values;
      continue;
    }
    attention.full_values += values;
    ++attention.full_layers;
    AddIndexer(keys, layer, attention);
  }

  std::vector<std::string> kinds;
  const int64_t values = attention.full_values + attention.window_values;
  if (values > 0)
    kinds.emplace_back(latent > 0 ? "latent" : attention.uses_of_value > 1 ? "grouped" : "dense");
  if (attention.window_values > 0) kinds.emplace_back("sliding-window");
  if (attention.selected_tokens > 0) kinds.emplace_back("sparse");
  if (attention.state_bytes > 0) kinds.emplace_back(values > 0 ? "hybrid" : "recurrent");
  attention.kind = absl::StrJoin(kinds, ", ");
  attention.state_bytes += TableHistoryBytes(keys);
  const bool possible = keys.possible && values + attention.indexer_values <= kMostValues &&
                        attention.state_bytes <= kMostStateBytes;
  return possible && !kinds.empty() ? attention : unknown;
}

}  // namespace tierline
