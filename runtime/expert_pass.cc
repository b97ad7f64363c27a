#include "runtime/expert_pass.h"

#include "kernels/vector_ops.h"
#include "runtime/product_list.h"

namespace tierline {

ExpertPass::ExpertPass(Model& model, const ExpertRoles& roles, int64_t most_pairs, Scratch& scratch)
    : model_(model),
      roles_(roles),
      most_pairs_(most_pairs),
      gate_inputs_(most_pairs),
      up_inputs_(most_pairs),
      down_inputs_(most_pairs),
      gates_(most_pairs),
      ups_(most_pairs),
      outputs_(most_pairs) {
  pairs_.reserve(most_pairs);
  for (auto& input : gate_inputs_) input = scratch.Take<uint8_t>(MostInputBytes(roles.width));
  for (auto& input : up_inputs_) input = scratch.Take<uint8_t>(MostInputBytes(roles.width));
  for (auto& input : down_inputs_) input = scratch.Take<uint8_t>(MostInputBytes(roles.hidden));
  for (int64_t pair = 0; pair < most_pairs; ++pair) {
    gates_[pair] = scratch.Take<float>(MostInputBytes(2 * roles.hidden) / 4);
    ups_[pair] = gates_[pair] + roles.hidden;
  }
}

void ExpertPass::SetExpert(const Matrix& gate, const Matrix& up, const Matrix& down) {
  const Arithmetic arithmetic = model_.plan.request.arithmetic;
  experts_.push_back(
      {{gate, arithmetic}, {up, arithmetic}, {down, arithmetic}, static_cast<int>(pairs_.size())});
}

void ExpertPass::Add(const float* x, float* y) {
  if (std::ssize(pairs_) == most_pairs_) {
    Expert current = experts_.back();
    Flush();
    current.first_pair = 0;
    experts_.push_back(current);
  }
  outputs_[pairs_.size()] = y;
  pairs_.push_back({x, experts_.size() - 1});
}

void ExpertPass::PrepareInput(int64_t item, float* scratch) {
  const Pair& pair = pairs_[item / 2];
  const Expert& expert = experts_[pair.expert];
  if (item % 2 == 0) {
    expert.gate.Prepare(pair.x, roles_.width, gate_inputs_[item / 2], scratch);
  } else if (!expert.up.SharesInputWith(expert.gate)) {
    expert.up.Prepare(pair.x, roles_.width, up_inputs_[item / 2], scratch);
  }
}

void ExpertPass::Activate(int64_t pair, float* scratch) {
  const Expert& expert = experts_[pairs_[pair].expert];
  expert.gate.Finish(gates_[pair]);
  if (roles_.up >= 0) expert.up.Finish(ups_[pair]);
  VectorOpsFor(model_.plan.request.arithmetic.isa).swiglu(gates_[pair], ups_[pair], roles_.hidden);
  expert.down.Prepare(gates_[pair], roles_.hidden, down_inputs_[pair], scratch);
}

void ExpertPass::Flush() {
  ProductList first;
  ProductList second;
  const auto pairs = static_cast<int>(pairs_.size());
  for (size_t i = 0; i < experts_.size(); ++i) {
    const Expert& expert = experts_[i];
    const int begin = expert.first_pair;
    const int tokens = (i + 1 < experts_.size() ? experts_[i + 1].first_pair : pairs) - begin;
    if (tokens == 0) continue;
    first.Add(expert.gate,
              {0, expert.gate.shape().rows, tokens, &gate_inputs_[begin], &gates_[begin]});
    if (roles_.up >= 0) {
      const auto& inputs = expert.up.SharesInputWith(expert.gate) ? gate_inputs_ : up_inputs_;
      first.Add(expert.up, {0, roles_.hidden, tokens, &inputs[begin], &ups_[begin]});
    }
    second.Add(expert.down, {0, roles_.width, tokens, &down_inputs_[begin], &outputs_[begin]});
  }
  model_.team->Run(
      first.multiplications() + second.multiplications(),
      {{int64_t{2} * pairs,
        EachItem([&](int64_t item, float* scratch) { PrepareInput(item, scratch); })},
       {first.items(), first},
       {pairs, EachItem([&](int64_t pair, float* scratch) { Activate(pair, scratch); })},
       {second.items(), second},
       {pairs, EachItem([&](int64_t pair, float*) {
          experts_[pairs_[pair].expert].down.Finish(outputs_[pair]);
        })}});
  experts_.clear();
  pairs_.clear();
  model_.store->queue().Poll();
}

}  // namespace tierline
