#include <algorithm>
#include <numeric>

#include "kernels/vector_ops.h"
#include "runtime/expert_pass.h"
#include "runtime/gpu/gpu_tier.h"
#include "runtime/operations.h"
#include "runtime/unit_stream.h"

namespace tierline {
namespace {

constexpr size_t kMostPassExperts = 16;

// Some of a call's tokens. Slot s is choice s % top_k of token s / top_k.
class ExpertChunk {
 public:
  ExpertChunk(Model& model, const ExpertRoles& roles, const ExpertsCall& call)
      : model_(model),
        store_(*model.store),
        roles_(roles),
        call_(call),
        slots_(call.tokens * call.top_k) {
    std::iota(slots_.begin(), slots_.end(), 0);
    std::ranges::sort(slots_, {}, [&](int slot) { return std::pair(call.experts[slot], slot); });
    for (size_t i = 0; i < slots_.size(); ++i) {
      const int expert = call.experts[slots_[i]];
      if (expert < 0 || (!units_.empty() && units_.back().begin == expert)) continue;
      units_.push_back(UnitKey::Expert(call.layer, expert));
      starts_.push_back(i);
    }
    starts_.push_back(slots_.size());
  }

  // Writes each slot's output to its own place, so the order in which experts arrive is immaterial.
  absl::Status Compute(ExpertPass& pass, float* outputs) {
    if (store_.HoldsLayer(call_.layer, false)) {
      store_.counters()[WeightClass::kExpert].hits += std::ssize(units_);
      for (size_t index = 0; index < units_.size(); ++index) AddExpert({index, {}}, pass, outputs);
      pass.Flush();
      return absl::OkStatus();
    }
    UnitStream stream(store_.cache(), store_.stream_cache(), units_);
    while (true) {
      TIERLINE_ASSIGN(const auto batch, stream.Next(kMostPassExperts));
      if (batch.empty()) return absl::OkStatus();
      for (const ReadyUnit& ready : batch) AddExpert(ready, pass, outputs);
      pass.Flush();
    }
  }

 private:
  void AddExpert(ReadyUnit ready, ExpertPass& pass, float* outputs) {
    const auto expert = static_cast<int>(units_[ready.index].begin);
    const bool cached = !ready.pieces.empty();
    Matrix gate;
    Matrix up;
    Matrix down;
    for (const int id : model_.manifest.expert_layers.at(call_.layer).weights) {
      (id == roles_.gate ? gate
       : id == roles_.up ? up
                         : down) =
          cached ? store_.InUnit(id, expert, 0, ready.pieces) : store_.Resident(id, expert);
    }
    pass.SetExpert(gate, roles_.up >= 0 ? up : gate, down);
    for (size_t i = starts_[ready.index]; i < starts_[ready.index + 1]; ++i) {
      pass.Add(call_.x + slots_[i] / call_.top_k * call_.width, outputs + slots_[i] * call_.width);
    }
  }

  Model& model_;
  WeightStore& store_;
  const ExpertRoles& roles_;
  const ExpertsCall& call_;
  std::vector<int> slots_;      // Grouped by expert.
  std::vector<UnitKey> units_;  // One for each group,
  std::vector<size_t> starts_;  // and where it starts.
};

void SumSlots(Model& model, const ExpertsCall& call, const float* outputs) {
  const VectorOps& ops = VectorOpsFor(model.plan.request.arithmetic.isa);
  const auto sum = EachItem([&](int64_t token, float* /*scratch*/) {
    float* y = call.y + token * call.width;
    std::fill_n(y, call.width, 0.0F);
    for (int64_t slot = token * call.top_k; slot < (token + 1) * call.top_k; ++slot) {
      ops.add_scaled(outputs + slot * call.width, call.weights[slot], call.width, y);
    }
  });
  model.team->Run(call.tokens * call.top_k * call.width, {{call.tokens, sum}});
}

}  // namespace

absl::Status Experts(Model& model, const ExpertsCall& call, std::optional<Stream> stream) {
  if (stream) TIERLINE_TRY(model.CheckHasGpu());
  if (call.top_k < 1 || call.top_k > kMaxChunkItems)
    return BadArgument("top_k must be from 1 to %d", kMaxChunkItems);
  const int64_t slots = call.tokens * call.top_k;
  // Submitted ids cannot be read here.
  TIERLINE_TRY(model.Layer(call.layer, std::span(call.experts, stream ? 0 : slots)).status());
  TIERLINE_ASSIGN(const ExpertRoles roles, model.roles.at(call.layer));
  if (call.width != roles.width) {
    return BadArgument("the experts of layer %d take %d inputs, not %d", call.layer, roles.width,
                       call.width);
  }
  if (slots == 0) return absl::OkStatus();
  return model.gpus != nullptr ? model.gpus->Experts(call, stream) : CpuExperts(model, call);
}

absl::Status CpuExperts(Model& model, const ExpertsCall& call) {
  const std::span routing(call.experts, call.tokens * call.top_k);
  model.routing_log->Add(call.layer, routing, call.tokens);
  if (!model.store->CachesLayer(call.layer)) return ComputeExperts(model, call);
  model.lookahead->Routed(call.layer, routing, call.tokens);
  TIERLINE_TRY(ComputeExperts(model, call));
  model.lookahead->GuessNext();
  return absl::OkStatus();
}

absl::Status ComputeExperts(Model& model, const ExpertsCall& call) {
  const ExpertRoles& roles = *model.roles.at(call.layer);
  const int64_t slots = call.tokens * call.top_k;
  const absl::MutexLock turn(&model.turn);
  const Timeline::Span span(model.timeline(), "CPU", "experts", call.layer);
  Scratch scratch(model.scratch);
  const int64_t pairs = std::min(slots, roles.PairsThatFit(scratch.left()));
  const bool summed = call.weights != nullptr;
  const int64_t most =
      summed ? roles.TokensThatFit(scratch.left(), pairs, call.top_k) : kMaxChunkItems / call.top_k;
  ExpertPass pass(model, roles, pairs, scratch);
  if (most < 1)
    return OverBudget("the scratch memory cannot hold the outputs of %d experts; raise the budget",
                      call.top_k);
  auto* slot_outputs = summed ? scratch.Take<float>(most * call.top_k * call.width) : nullptr;

  for (int64_t first = 0; first < call.tokens; first += most) {
    const ExpertsCall chunk = call.Chunk(first, std::min(most, call.tokens - first));
    TIERLINE_TRY(ExpertChunk(model, roles, chunk).Compute(pass, summed ? slot_outputs : chunk.y));
    if (summed) SumSlots(model, chunk, slot_outputs);
  }
  return absl::OkStatus();
}

absl::Status PrefetchExperts(Model& model, int layer, std::span<const int32_t> experts) {
  TIERLINE_TRY(model.Layer(layer, experts).status());
  if (!model.store->CachesLayer(layer)) return absl::OkStatus();
  std::vector<UnitKey> units = DistinctExperts(layer, experts);
  if (model.gpus != nullptr) model.gpus->steps().DropCached(units);
  model.store->cache().Prefetch(units);
  return absl::OkStatus();
}

}  // namespace tierline
