#include "tools/command/replay_script.h"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <tuple>

namespace tierline {
namespace {

// A layer's calls in order. A weight joins the first call that lists a piece of its name, and gets
// a call of its own, before the experts, if none does.
const std::array<std::vector<std::string_view>, 10> kCalls = {{
    {".ple"},
    {"hc_attn_down", "hc_attn_inject"},
    {"hc_attn_up"},
    {"attn_q", "attn_k", "attn_v", "attn_gate", "ssm_alpha", "ssm_beta", "indexer", "q_proj",
     "k_proj", "v_proj", "in_proj"},
    {"attn_output", "ssm_out", "o_proj", "out_proj"},
    {"hc_ffn_down", "hc_ffn_inject"},
    {"hc_ffn_up"},
    {"ffn_gate", "ffn_up", "gate_proj", "up_proj", "router", "gate.weight"},
    {"ffn_down", "down_proj"},
}};
constexpr int kUnknownCall = kCalls.size() - 1;
constexpr int kExpertsCall = kCalls.size();

int CallOf(std::string_view name) {
  const auto* found = std::ranges::find_if(kCalls, [&](const auto& pieces) {
    return std::ranges::any_of(
        pieces, [&](std::string_view piece) { return name.find(piece) != std::string_view::npos; });
  });
  return std::min(static_cast<int>(found - kCalls.begin()), kUnknownCall);
}

}  // namespace

absl::StatusOr<Script> Script::Of(const tierline_model* model) {
  const tierline_model_info& info = *tierline_describe(model);
  Script script;
  // By layer, call, and what keeps two weights from sharing a call.
  std::map<std::tuple<int, int, int64_t>, Step> steps;
  std::map<int, int32_t> indexers;
  int32_t embedding = -1;
  int32_t head = -1;
  for (int32_t id = 0; id < info.weights; ++id) {
    const tierline_weight_info& weight = *tierline_describe_weight(model, id);
    if (weight.weight_class == TIERLINE_SMALL) continue;
    if (weight.computable == 0) {
      return Unsupported(
          "'%s' is %s, which only a host's kernels multiply, so it cannot be replayed",
          Printable(weight.name), weight.type);
    }
    const int layer = weight.layer >= 0 ? weight.layer : info.layers;
    if (weight.weight_class == TIERLINE_EMBEDDING) {
      embedding = id;
    } else if (weight.weight_class == TIERLINE_HEAD) {
      head = id;
    } else if (weight.weight_class == TIERLINE_TABLE) {
      script.table = info.table;
    } else if (weight.weight_class == TIERLINE_EXPERT) {
      if (weight.role == TIERLINE_DOWN)
        steps[{layer, kExpertsCall, 0}] = {Step::Kind::kExperts, {id}, weight.layer};
    } else {
      const int call = CallOf(weight.name);
      const std::string_view name = weight.name;
      if (name.ends_with(".attn_k.weight") || name.ends_with("self_attn.k_proj.weight"))
        steps[{layer, call, INT64_MAX}] = {Step::Kind::kAttention, {id}, layer};
      if (name.find(".indexer.") != std::string_view::npos) indexers[layer] = id;
      steps
          .try_emplace({layer, call, call == kUnknownCall ? id : weight.cols},
                       Step{Step::Kind::kMatmul})
          .first->second.weights.push_back(id);
    }
  }
  if (embedding >= 0) {
    steps[{-1, 0, 0}] = {Step::Kind::kEmbedding, {embedding}};
    script.vocabulary = tierline_describe_weight(model, embedding)->rows;
  }
  if (info.rows_per_token == 0) script.table = -1;
  if (script.table >= 0)
    steps[{std::min(info.layers - 1, 1), -1, 0}] = {Step::Kind::kTable, {script.table}};
  if (head >= 0 || embedding >= 0)
    steps[{info.layers + 1, 0, 0}] = {Step::Kind::kHead, {head >= 0 ? head : embedding}};

  for (auto& [place, step] : steps) {
    if (step.kind == Step::Kind::kExperts)
      script.expert_counts.push_back(tierline_describe_weight(model, step.weights[0])->count);
    if (step.kind == Step::Kind::kAttention && indexers.contains(step.layer))
      step.weights.push_back(indexers[step.layer]);
    script.steps.push_back(std::move(step));
  }
  return script;
}

}  // namespace tierline
