#include "io/names.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <initializer_list>
#include <vector>

namespace tierline {
namespace {

constexpr int kMaxNumber = 65535;

using Names = std::initializer_list<std::string_view>;

// The components of a dotted name.
class Path {
 public:
  explicit Path(std::string_view name) : name_(name), parts_(absl::StrSplit(name_, '.')) {}

  bool Has(Names names) const { return std::ranges::find_first_of(parts_, names) != parts_.end(); }
  bool Contains(Names texts) const {
    return std::ranges::any_of(texts,
                               [&](auto text) { return name_.find(text) != std::string::npos; });
  }
  bool EndsIn(Names names) const { return std::ranges::find(names, parts_.back()) != names.end(); }

  // The first number that follows one of `names`, and its position; or -1.
  std::pair<int, int> NumberAfter(Names names) const {
    for (int i = 1; i < std::ssize(parts_); ++i) {
      int number = 0;
      if (std::ranges::find(names, parts_[i - 1]) != names.end() &&
          absl::SimpleAtoi(parts_[i], &number) && number >= 0 && number <= kMaxNumber) {
        return {number, i};
      }
    }
    return {-1, -1};
  }

  std::string Through(int position) const {
    return absl::StrJoin(parts_.begin(), parts_.begin() + position + 1, ".");
  }
  std::string Without(int position) const {
    return Through(position - 1) + "." +
           absl::StrJoin(parts_.begin() + position + 1, parts_.end(), ".");
  }

 private:
  std::string name_;
  std::vector<std::string> parts_;
};

WeightClass Classify(const Path& path, bool in_layer, bool is_matrix) {
  if (path.Contains(
          {"_exps.", "block_sparse_moe.input_linear", "block_sparse_moe.output_linear"}) ||
      path.Has({"experts"})) {
    return WeightClass::kExpert;
  }
  if (path.Has({"per_layer_token_embd", "ple_ngram_embd", "ngram_embedding"}))
    return WeightClass::kTable;
  if (path.Has({"ffn_gate_inp", "ffn_gate_inp_shexp", "router", "shared_expert_gate"}) ||
      path.Contains({"mlp.gate.weight", "moe.gate.weight"})) {
    return WeightClass::kRouter;
  }
  if (!is_matrix || path.Contains({"norm", "conv1d"})) return WeightClass::kSmall;
  if (path.Contains({".hc_", "output_hc_", "hyper_connection"})) return WeightClass::kMixer;
  if (!in_layer && path.Has({"token_embd", "embed_tokens", "wte", "embed_in"}))
    return WeightClass::kEmbedding;
  if (!in_layer && path.Has({"output", "lm_head", "embed_out"})) return WeightClass::kHead;
  return WeightClass::kSpine;
}

ExpertRole RoleOf(const Path& path) {
  if (!path.EndsIn({"weight", "gate_up_proj", "down_proj"})) return ExpertRole::kOther;
  if (path.Has({"ffn_gate_exps", "gate_proj", "w1"})) return ExpertRole::kGate;
  if (path.Has({"ffn_up_exps", "up_proj", "w3"})) return ExpertRole::kUp;
  if (path.Has({"ffn_gate_up_exps", "gate_up_proj", "input_linear"})) return ExpertRole::kGateAndUp;
  if (path.Has({"ffn_down_exps", "down_proj", "w2", "output_linear"})) return ExpertRole::kDown;
  return ExpertRole::kOther;
}

}  // namespace

std::string_view ClassName(WeightClass kind) {
  constexpr PerClass<std::string_view> kNames = {
      {"expert", "spine", "mixer", "router", "head", "embedding", "table", "small"}};
  return kNames[kind];
}

NameFacts ReadName(std::string_view name, bool is_matrix) {
  const Path path(name);
  const auto [layer, layer_position] = path.NumberAfter({"blk", "layers", "h"});
  NameFacts facts{Classify(path, layer >= 0, is_matrix), layer};
  if (layer >= 0) facts.layer_prefix = path.Through(layer_position);
  if (facts.kind == WeightClass::kExpert) {
    facts.role = RoleOf(path);
    const auto [expert, expert_position] = path.NumberAfter({"experts"});
    facts.expert = expert;
    if (expert >= 0) facts.stacked_name = path.Without(expert_position);
  }
  return facts;
}

}  // namespace tierline
