#include "tests/support/tiny_model.h"

#include "io/declared_rotation.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

std::filesystem::path Written(const Blueprint& blueprint, const char* name) {
  static const TempFolder kFolder;
  EXPECT_EQ(WriteModel(blueprint, kFolder / name), absl::OkStatus());
  return kFolder / name;
}

}  // namespace

Blueprint TinyBlueprint() {
  constexpr int64_t kWidth = Tiny::kWidth;
  Blueprint blueprint;
  blueprint.metadata.values = {{"general.architecture", Value::String("tiny")},
                               {"tiny.expert_used_count", Value::Integer(Tiny::kTopK)},
                               {"tiny.ple.ngram_size", Value::Integer(3)},
                               {"tiny.ple.heads_per_ngram", Value::Integer(8)},
                               {"tiny.ple.eos_token_id", Value::Integer(2)},
                               {"tiny.ple.seed", Value::Integer(1234)},
                               {"tiny.ple.vocab_size_base", Value::Integer(1000)}};
  const auto add = [&](const std::string& name, const char* type,
                       std::vector<int64_t> dims) -> WeightBlueprint& {
    return blueprint.weights.emplace_back(
        WeightBlueprint{name + ".weight", FindCodec(type), std::move(dims)});
  };
  add("token_embd", "mach2-embedding", {kWidth, Tiny::kVocabulary});
  add("output", "mach2-head", {kWidth, Tiny::kVocabulary});
  add("blk.0.attn_qkv", "mach2-spine", {kWidth, 10240});
  add("blk.0.attn_gate", "mach2-spine", {kWidth, 96});
  add("blk.0.ssm_alpha", "BF16", {kWidth, 7});
  add("blk.0.hc_attn_down", "Q8_0", {kWidth, 3001});
  add("blk.0.hc_attn_norm", "F32", {kWidth});
  add("blk.0.ffn_gate_inp", "F32", {kWidth, Tiny::kExperts});
  add("blk.1.attn_q", "TQP6", {kWidth, 50});
  add("blk.1.attn_k", "Q4G128", {kWidth, 50});

  std::vector<int> rates(Tiny::kExperts);
  for (const std::string role : {"gate", "up", "down"}) {
    for (size_t i = 0; i < rates.size(); ++i)
      rates[i] = static_cast<int>(4 + (i * role.size() + i / 7) % 5);
    const auto dims = role == "down" ? std::vector{Tiny::kHidden, kWidth, int64_t{Tiny::kExperts}}
                                     : std::vector{kWidth, Tiny::kHidden, int64_t{Tiny::kExperts}};
    add("blk.0.ffn_" + role + "_exps", "mach2-experts", dims).rates = rates;
    add("blk.1.ffn_" + role + "_exps", role == "down" ? "TQK7" : "TQK6", dims);
  }
  add("blk.2.ffn_gate_up_exps", "Q8_0", {kWidth, 2 * Tiny::kHidden, Tiny::kExperts});
  add("blk.2.ffn_down_exps", "Q8_0", {Tiny::kHidden, kWidth, Tiny::kExperts});
  add("ple_ngram_embd", "BF16", {160, Tiny::kTableRows});
  Random random(1);
  DeclareBlockRotation(
      {"blk.1.ffn_gate_exps.weight", "blk.1.ffn_up_exps.weight", "blk.1.ffn_down_exps.weight"},
      {kWidth, Tiny::kHidden}, random, blueprint.metadata);
  return blueprint;
}

Blueprint SmallestBlueprint(int64_t experts) {
  constexpr int64_t kWidth = Smallest::kWidth;
  Blueprint blueprint;
  blueprint.metadata.values = {{"general.architecture", Value::String("tiny")},
                               {"tiny.expert_used_count", Value::Integer(Smallest::kTopK)}};
  const auto add = [&](const std::string& name, const char* type, std::vector<int64_t> dims) {
    blueprint.weights.push_back({name + ".weight", FindCodec(type), std::move(dims)});
  };
  add("token_embd", "Q8_0", {kWidth, 3000});
  add("output", "Q8_0", {kWidth, 1100});
  add("ple_ngram_embd", "BF16", {kWidth, 5000});
  for (int layer = 0; layer < Smallest::kLayers; ++layer) {
    const std::string block = absl::StrFormat("blk.%d.", layer);
    // The layers' experts differ in size, so that the cache fragments.
    const int64_t hidden = 32 << layer;
    add(block + "attn_q", "Q8_0", {kWidth, 40});
    add(block + "ffn_gate_inp", "F32", {kWidth, experts});
    add(block + "ffn_gate_up_exps", "Q8_0", {kWidth, 2 * hidden, experts});
    add(block + "ffn_down_exps", "Q8_0", {hidden, kWidth, experts});
  }
  return blueprint;
}

absl::Status WriteModel(const Blueprint& blueprint, const std::filesystem::path& path) {
  return WriteRandomModel(blueprint, 1, path, [](int64_t, int64_t) { return absl::OkStatus(); });
}

const std::filesystem::path& TinyModelPath() {
  static const std::filesystem::path kPath = Written(TinyBlueprint(), "tiny.gguf");
  return kPath;
}

const std::filesystem::path& SmallestModelPath() {
  static const std::filesystem::path kPath = Written(SmallestBlueprint(), "smallest.gguf");
  return kPath;
}

}  // namespace tierline
