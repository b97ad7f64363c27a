#include "tools/synth/flash_next.h"

#include <algorithm>

#include "io/declared_rotation.h"
#include "kernels/random.h"

namespace tierline {
namespace {

constexpr int64_t kWidth = 2560;
constexpr int64_t kStreams = 4 * kWidth;
constexpr int64_t kHidden = 640;
constexpr int64_t kMixerRank = 320;

// The types of a build. Those that no header has confirmed are the ones that give its published
// size.
struct Types {
  std::string_view gate_up_experts, down_experts, embedding, head, table, spine, shared_down;
  std::string_view mixer_down, mixer_up, inject, output_mixer, table_projection, table_convolution;
  std::string_view router, decay, indexer;
};

constexpr std::array<Types, 4> kTypes = {{
    {"mach2-experts", "mach2-experts", "mach2-embedding", "mach2-head", "BF16", "mach2-spine",
     "mach2-spine", "Q8_0", "Q8_0", "BF16", "Q8_0", "Q8_0", "F32", "F32", "BF16", "Q8_0"},
    {"TQK6", "TQK7", "Q6_K", "Q6_K", "IQ4_NL", "Q5_K", "Q8_0", "Q6_K", "Q8_0", "Q6_K", "IQ4_NL",
     "Q6_K", "F16", "BF16", "Q5_K", "BF16"},
    {"TQ2_T", "TQ2_T", "Q8_0", "Q8_0", "Q8_0", "Q8_0", "Q8_0", "Q8_0", "Q8_0", "Q8_0", "Q8_0",
     "Q8_0", "F32", "F32", "Q8_0", "BF16"},
    {"Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0", "Q4_0",
     "F32", "F32", "Q4_0", "Q4_0"},
}};

// Of 512 experts, a third have the top rate and one in seven the lowest, as in the real file. The
// rest are spread so that the file has its published size.
std::vector<int> MixedRates(int experts, Random& random) {
  constexpr std::array kAtOrBelow = {73, 193, 287, 341, 512};
  std::vector<int> rates;
  for (int expert = 0; expert < experts; ++expert) {
    const int rank = (2 * expert + 1) * 256 / experts;
    rates.push_back(
        4 + static_cast<int>(std::ranges::upper_bound(kAtOrBelow, rank) - kAtOrBelow.begin()));
  }
  random.Shuffle(std::span(rates));
  return rates;
}

// A router's longer rows win more often. On independent inputs, LRU then misses 28, 13 and 3.3%
// with 10, 25 and 50% of the experts cached, as on the real model. There are no bursts of reuse.
std::vector<float> Favours(int experts, Random& random) {
  std::vector<float> scales(experts);
  for (int rank = 0; rank < experts; ++rank) {
    const float share = static_cast<float>(rank) / static_cast<float>(experts);
    scales[rank] = (1 - 0.6F * share) / (share < 0.06F ? 1 : 3);
  }
  random.Shuffle(std::span(scales));
  return scales;
}

class Builder {
 public:
  Builder(Build build, const FlashNextSize& size, uint64_t seed)
      : mach2_(build == Build::kMach2),
        types_(kTypes[static_cast<size_t>(build)]),
        size_(size),
        random_(~seed),
        blueprint_{FlashNextMetadata(build, size)} {}

  Blueprint Run() && {
    Add("token_embd", types_.embedding, {kWidth, size_.vocabulary});
    Add("output", types_.head, {kWidth, size_.vocabulary});
    AddMixer("output_hc", types_.output_mixer, types_.output_mixer);
    for (int layer = 0; layer < size_.layers; ++layer) {
      prefix_ = absl::StrFormat("blk.%d.", layer);
      if (layer == TableLayer(size_)) AddTableProjections();
      for (const std::string mixer : {"hc_attn", "hc_ffn"}) {
        AddMixer(mixer, types_.mixer_down, types_.mixer_up);
        Add(mixer + "_inject", types_.inject, {kStreams, 4});
      }
      HasFullAttention(layer) ? AddFullAttention() : AddDeltaNet();
      AddExperts();
    }
    prefix_.clear();
    if (size_.table_rows > 0)
      Add(mach2_ ? "ple_ngram_embd" : "per_layer_token_embd", types_.table,
          {160, size_.table_rows});
    if (types_.down_experts.starts_with("TQ")) DeclareRotation();
    return std::move(blueprint_);
  }

 private:
  WeightBlueprint& Add(const std::string& name, std::string_view type, std::vector<int64_t> dims) {
    return blueprint_.weights.emplace_back(
        WeightBlueprint{prefix_ + name + ".weight", FindCodec(type), std::move(dims)});
  }
  void AddNorm(const std::string& name, int64_t size) { Add(name, "F32", {size}).near = 1; }

  void AddMixer(const std::string& name, std::string_view down, std::string_view up) {
    AddNorm(name + "_norm", kStreams);
    Add(name + "_down", down, {kStreams, kMixerRank});
    Add(name + "_up", up, {kMixerRank, kStreams});
  }

  void AddTableProjections() {
    for (const auto& [name, rows] :
         {std::pair<std::string, int64_t>("ple_key", kStreams), {"ple_value", kWidth}}) {
      Add(mach2_ ? name + "_proj" : name, types_.table_projection, {kWidth, rows});
    }
    for (const std::string part : {"key", "query", "conv"})
      AddNorm(mach2_ ? "ple_" + part + "_norm" : "ple_norm_" + part, kStreams);
    Add("ple_conv1d", types_.table_convolution,
        mach2_ ? std::vector<int64_t>{kStreams, 4} : std::vector<int64_t>{4, kStreams});
  }

  void AddDeltaNet() {
    Add("attn_qkv", types_.spine, {kWidth, 10240});
    Add("attn_gate", types_.spine, {kWidth, 6144});
    Add("ssm_alpha", types_.decay, {kWidth, 48});
    Add("ssm_beta", types_.decay, {kWidth, 48});
    Add("ssm_conv1d", "F32", {4, 10240});
    blueprint_.weights.push_back({prefix_ + "ssm_dt.bias", FindCodec("F32"), {48}});
    blueprint_.weights.push_back({prefix_ + "ssm_a", FindCodec("F32"), {48}, {}, -1});
    AddNorm("ssm_norm", 128);
    Add("ssm_out", types_.spine, {6144, kWidth});
  }

  void AddFullAttention() {
    Add("attn_q", types_.spine, {kWidth, 12288});
    Add("attn_k", types_.spine, {kWidth, 512});
    Add("attn_v", types_.spine, {kWidth, 512});
    Add("indexer.q_proj", types_.indexer, {kWidth, 512});
    Add("indexer.k_proj", types_.indexer, {kWidth, 128});
    for (const std::string side : {"q", "k"}) {
      AddNorm("attn_" + side + "_norm", 256);
      AddNorm("indexer." + side + "_norm", 128);
    }
    Add("attn_output", types_.spine, {6144, kWidth});
  }

  void AddExperts() {
    WeightBlueprint& router = Add("ffn_gate_inp", types_.router, {kWidth, size_.experts});
    if (size_.local_routing) router.row_scales = Favours(size_.experts, random_);
    Add("ffn_gate_inp_shexp", "F32", {kWidth});
    Add("ffn_gate_shexp", types_.spine, {kWidth, kHidden});
    Add("ffn_up_shexp", types_.spine, {kWidth, kHidden});
    Add("ffn_down_shexp", types_.shared_down, {kHidden, kWidth});
    const std::vector<int> rates = mach2_ ? MixedRates(size_.experts, random_) : std::vector<int>();
    Add("ffn_gate_exps", types_.gate_up_experts, {kWidth, kHidden, size_.experts}).rates = rates;
    Add("ffn_up_exps", types_.gate_up_experts, {kWidth, kHidden, size_.experts}).rates = rates;
    Add("ffn_down_exps", types_.down_experts, {kHidden, kWidth, size_.experts}).rates = rates;
  }

  void DeclareRotation() {
    std::vector<std::string> names;
    for (const WeightBlueprint& weight : blueprint_.weights) {
      if (weight.name.ends_with("_exps.weight")) names.push_back(weight.name);
    }
    DeclareBlockRotation(std::move(names), {kHidden, kWidth}, random_, blueprint_.metadata);
  }

  bool mach2_;
  const Types& types_;
  FlashNextSize size_;
  Random random_;
  Blueprint blueprint_;
  std::string prefix_;
};

}  // namespace

Blueprint FlashNextBlueprint(Build build, const FlashNextSize& size, uint64_t seed) {
  return Builder(build, size, seed).Run();
}

}  // namespace tierline
