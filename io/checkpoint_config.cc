#include "io/checkpoint_config.h"

#include "io/json_file.h"

namespace tierline {
namespace {

constexpr auto kKeyOfField = std::to_array<std::pair<const char*, const char*>>({
    {"num_experts_per_tok", "expert_used_count"},
    {"num_hidden_layers", "block_count"},
    {"max_position_embeddings", "context_length"},
    {"hidden_size", "embedding_length"},
    {"num_attention_heads", "attention.head_count"},
    {"num_key_value_heads", "attention.head_count_kv"},
    {"head_dim", "attention.key_length"},
    {"head_dim", "attention.value_length"},
    {"v_head_dim", "attention.value_length"},
    {"sliding_window", "attention.sliding_window"},
    {"sliding_window_pattern", "attention.sliding_window_pattern"},
    {"kv_lora_rank", "attention.kv_lora_rank"},
    {"qk_rope_head_dim", "rope.dimension_count"},
    {"indexer_head_dim", "attention.indexer.key_length"},
    {"indexer_budget", "attention.indexer.top_k"},
    {"indexer_compress_ratio", "attention.compress_ratios"},
    {"full_attention_interval", "full_attention_interval"},
    {"linear_conv_kernel_dim", "ssm.conv_kernel"},
    {"linear_key_head_dim", "ssm.state_size"},
    {"linear_num_key_heads", "ssm.group_count"},
    {"hc_count", "hyper_connection.count"},
    {"ple_conv_kernel_size", "ple.conv_kernel"},
});

std::optional<int64_t> Whole(const FileJson& config, const char* field) {
  const auto found = config.find(field);
  if (found == config.end() || !found->is_number_unsigned() || *found > INT32_MAX)
    return std::nullopt;
  return found->get<int64_t>();
}

void AddLayerKinds(const FileJson& config, Metadata& metadata) {
  const std::string pattern = metadata.ModelKey("attention.sliding_window_pattern");
  const auto kinds = config.find("layer_types");
  if (kinds != config.end() && kinds->is_array()) {
    const auto flags = [&](const char* kind) {
      Value value = Value::Integers({}, ValueType::kBool);
      for (const FileJson& layer : *kinds) value.integers.push_back(layer == kind ? 1 : 0);
      return value;
    };
    metadata.values[pattern] = flags("sliding_attention");
    metadata.values[metadata.ModelKey("attention.recurrent_layers")] = flags("linear_attention");
  } else if (const auto used = config.find("use_sliding_window");
             used != config.end() && *used == false) {
    metadata.values.erase(metadata.ModelKey("attention.sliding_window"));
  }
}

}  // namespace

absl::Status AddCheckpointConfig(const File& file, Metadata& metadata) {
  TIERLINE_ASSIGN(const FileJson root, ReadJsonObject(file));
  if (const auto type = root.find("model_type"); type != root.end() && type->is_string())
    metadata.values["general.architecture"] = Value::String(type->get<std::string>());
  const FileJson& config = root.contains("text_config") ? root.at("text_config") : root;
  const auto set = [&](const char* key, int64_t value) {
    metadata.values[metadata.ModelKey(key)] = Value::Integer(value);
  };
  if (const auto used = config.find("num_experts_per_tok");
      used != config.end() && !used->is_null() && !Whole(config, "num_experts_per_tok"))
    return BadFile("%s: num_experts_per_tok must be an integer", file.path());
  for (const auto& [field, key] : kKeyOfField) {
    if (const auto value = Whole(config, field)) set(key, *value);
  }
  if (const auto heads = Whole(config, "linear_num_value_heads"))
    set("ssm.inner_size", *heads * Whole(config, "linear_value_head_dim").value_or(0));
  if (const auto end = config.find("eos_token_id"); end != config.end()) {
    const FileJson& id = end->is_array() && !end->empty() ? end->front() : *end;
    if (id.is_number_unsigned()) set("ple.eos_token_id", id.get<int64_t>());
  }
  AddLayerKinds(config, metadata);
  return absl::OkStatus();
}

}  // namespace tierline
