// Checkpoint folders: safetensors files, their index and their config, through to a plan.
#include "io/json_file.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/model_files.h"

namespace tierline {
namespace {

constexpr const char* kConfig = R"({"model_type": "qwen3_moe", "text_config": {
"num_experts_per_tok": 2, "num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4,
"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 8, "kv_lora_rank": 4, "hc_count": 2,
"qk_rope_head_dim": 4, "indexer_head_dim": 4, "indexer_budget": 9, "linear_conv_kernel_dim": 4,
"linear_key_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2,
"linear_value_head_dim": 8, "eos_token_id": [2], "limit": Infinity,
"layer_types": ["sliding_attention", "linear_attention"]}})";

std::string HeaderOf(const std::vector<std::pair<std::string, std::vector<int64_t>>>& shapes) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (const auto& [name, shape] : shapes) {
    int64_t bytes = name.ends_with("weight") || name.ends_with("proj") ? 2 : 8;
    const char* type = bytes == 2 ? "BF16" : "I64";
    for (const int64_t size : shape) bytes *= size;
    header["model." + name] = {
        {"dtype", type}, {"shape", shape}, {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }
  return kLengthMark + header.dump() + "\n";
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const std::string fused = HeaderOf({{"embed_tokens.weight", {9, 64}},
                                      {"layers.0.mlp.gate.weight", {4, 64}},
                                      {"layers.0.mlp.experts.gate_up_proj", {4, 64, 64}},
                                      {"layers.0.mlp.experts.down_proj", {4, 64, 32}}});
  const std::string single = HeaderOf({{"layers.1.mlp.experts.0.up_proj.weight", {32, 64}},
                                       {"layers.1.mlp.experts.1.up_proj.weight", {32, 64}}});
  const std::string table = HeaderOf({{"ple.ngram_embedding.shard_0.weight", {50, 16}},
                                      {"ple.ngram_embedding.shard_1.weight", {50, 16}}});
  const std::string constants = HeaderOf({{"ple.layer_multipliers", {2}},
                                          {"ple.ngram_heads_vocab_sizes", {1}},
                                          {"ple.ngram_heads_offsets", {1}}});
  // The newline that ends the header stands for the first byte.
  const std::array<int64_t, 4> numbers = {3, 5, 7, 0};
  const std::string config = FuzzedFile("config.json", kConfig, false);
  const std::string shards = FuzzedFile("m-00001-of-00002.safetensors", single, true) +
                             FuzzedFile("m-00002-of-00002.safetensors", table, true);
  return {
      FuzzedFile("model.safetensors", fused, true) + config, shards,
      shards + config +
          FuzzedFile("c.safetensors",
                     constants + std::string(reinterpret_cast<const char*>(numbers.data()) + 1, 31),
                     false),
      shards + FuzzedFile("model.safetensors.index.json",
                          R"({"weight_map": {"a": "m-00001-of-00002.safetensors"}})", false)};
}

void Fuzz(std::string_view input) { OpenAndPlan(WithLengths(input), true); }

}  // namespace tierline
