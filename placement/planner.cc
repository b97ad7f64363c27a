#include "placement/planner.h"

#include <absl/container/btree_set.h>

#include <algorithm>
#include <functional>

namespace tierline {
namespace {

// A smaller gain is within the cost model's error, and not worth leaving the plain choice for.
constexpr double kLeastGain = 1.002;
// A prompt's chunk may cost decoding this much, and stops growing when it gains less than the next.
constexpr double kMostDecodeLoss = 1.01;
constexpr double kLeastPrefillGain = 1.02;
constexpr int kLongestChunk = 4096;

// One thing that the search turns, through the values from `least` to `most`.
struct Dial {
  // Its neighbours and its ends.
  absl::btree_set<int> Moves() const {
    absl::btree_set<int> moves = {least, std::max(value - 1, least), std::min(value + 1, most),
                                  most};
    moves.erase(value);
    return moves;
  }

  std::function<void(Candidate&, int)> set;
  int least;
  int most;
  int value = least;
};

Locality LocalityOf(const Manifest& manifest) {
  if (manifest.expert_layers.empty()) return Locality::Generated(1, 1);
  return Locality::Generated(manifest.expert_layers.begin()->second.count,
                             std::max(manifest.experts_used, 1));
}

// What needs the least room, as far as a pin allows.
Candidate Leanest(const Usage& usage) {
  return {.kv_ram_halvings = usage.kv_pin == Tier::kRam ? 0 : Candidate::kKvHalvings,
          .kv_vram_halvings = usage.kv_pin == Tier::kVram ? 0 : Candidate::kKvHalvings + 1};
}

std::vector<Dial> DialsFor(const Footprints& footprints, const PlanRequest& request,
                           const Usage& usage) {
  const bool has_gpu = !request.vram_bytes.empty();
  PerClass<bool> multiplied{};
  PerClass<bool> unpacks{};
  for (size_t id = 0; id < footprints.weights.size(); ++id) {
    const Weight& weight = footprints.manifest.weights[id];
    multiplied[weight.kind()] |=
        footprints.manifest.IsDense(weight) || weight.kind() == WeightClass::kExpert;
    unpacks[weight.kind()] |= footprints.weights[id].unpacked_bytes > 0;
  }
  std::vector<Dial> dials;
  for (const WeightClass kind : kAllClasses) {
    if (!multiplied[kind] || kind == WeightClass::kSmall) continue;
    const auto place = [kind](Candidate& of, int tier) {
      of.choices.highest[kind] = static_cast<Tier>(tier);
    };
    const Dial tier{place, has_gpu ? 0 : 1, kind == WeightClass::kExpert ? 1 : 2};
    if (!request.pinned[kind] && tier.least < tier.most) dials.push_back(tier);
    if (unpacks[kind] && request.form == FormChoice::kAuto)
      dials.push_back({[kind](Candidate& of, int steps) { of.choices.unpacked[kind] = steps; }, 0,
                       Choices::kSteps});
  }
  if (usage.context == 0) return dials;
  constexpr int kHalvings = Candidate::kKvHalvings;
  if (usage.kv_pin.value_or(Tier::kVram) == Tier::kVram)
    dials.push_back({[](Candidate& of, int times) { of.kv_ram_halvings = times; }, 0, kHalvings});
  if (has_gpu && !usage.kv_pin)
    dials.push_back(
        {[](Candidate& of, int times) { of.kv_vram_halvings = times; }, 0, kHalvings + 1});
  return dials;
}

// Turns one dial at a time through all its values, and then two, until neither helps. Two must move
// together where one class gives up room to another.
void Descend(std::vector<Dial>& dials, absl::FunctionRef<double()> seconds) {
  double best = seconds();
  const auto attempt = [&](Dial& first, int first_value, Dial& second, int second_value) {
    if (first_value == first.value) return;
    const auto before = std::pair(first.value, second.value);
    std::tie(first.value, second.value) = std::pair(first_value, second_value);
    if (const double time = seconds(); time * kLeastGain < best) {
      best = time;
    } else {
      std::tie(first.value, second.value) = before;
    }
  };
  for (double before = -1; before != best;) {
    before = best;
    for (Dial& dial : dials) {
      for (int value = dial.least; value <= dial.most; ++value) attempt(dial, value, dial, value);
    }
    for (size_t i = 0; before == best && i < dials.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        for (const int one : dials[i].Moves()) {
          for (const int other : dials[j].Moves()) attempt(dials[i], one, dials[j], other);
        }
      }
    }
  }
}

}  // namespace

Planner::Planner(const Manifest& manifest, Arithmetic arithmetic, const Trace* trace,
                 GpuKernels kernels)
    : footprints_(manifest, arithmetic, kernels),
      attention_(Attention::Of(manifest)),
      generated_(LocalityOf(manifest)) {
  if (trace != nullptr) recorded_.emplace(*trace);
}

absl::StatusOr<Outlook> Planner::Evaluate(PlanRequest request, const Usage& usage,
                                          const Hardware& hardware, const Candidate& candidate,
                                          const Locality& locality) const {
  const bool has_gpu = !request.vram_bytes.empty();
  if (usage.kv_pin == Tier::kVram && !has_gpu)
    return BadArgument("kv is pinned to VRAM, but no GPU is in use");
  Outlook outlook;
  KvPlan& kv = outlook.kv = KvPlan(attention_, usage, candidate.choices.chunk_tokens);
  kv.ram_bytes = kv.bytes >> candidate.kv_ram_halvings;
  if (has_gpu && candidate.kv_vram_halvings <= Candidate::kKvHalvings)
    kv.vram_bytes = RoundUp(kv.bytes >> candidate.kv_vram_halvings, kPageBytes);
  request.choices = candidate.choices;
  request.kv_ram_bytes += kv.RamBudget();
  request.kv_vram_bytes += kv.vram_bytes;
  (has_gpu ? request.host_vram_bytes : request.host_bytes) +=
      kv.host_bytes() + (usage.draft ? usage.draft->held_bytes : 0);
  TIERLINE_ASSIGN(outlook.plan, Plan::Make(footprints_, request));

  const Passes passes(footprints_, attention_, outlook.plan, hardware);
  const auto pass_of = [&](const Batch& batch) {
    Pass pass = passes.Dense(batch);
    passes.AddAttention(batch, kv, pass);
    passes.AddExperts(batch, locality, pass);
    if (usage.draft && !batch.prompt) passes.AddDraft(batch, *usage.draft, pass);
    return pass;
  };
  const Pass decode = pass_of({static_cast<double>(usage.tokens_checked()), usage.sequences,
                               static_cast<double>(usage.context)});
  outlook.decode = TimeOf(decode, hardware);
  outlook.decode_tokens = usage.sequences * (usage.draft ? usage.draft->tokens_per_pass() : 1);
  const int64_t chunks = CeilDiv(usage.prompt, outlook.plan.chunk_tokens);
  outlook.prefill_tokens = static_cast<double>(usage.prompt) / static_cast<double>(chunks);
  const auto behind = static_cast<double>(std::min(usage.context, usage.prompt)) / 2;
  outlook.prefill = TimeOf(pass_of({outlook.prefill_tokens, 1, behind, true}), hardware);

  outlook.cached_in_vram = passes.CachedInVram();
  outlook.cached_in_ram = passes.CachedInRam();
  double uses = 0;
  for (const ExpertWork& work : decode.experts) uses += work.layers * work.used;
  for (const ExpertWork& work : decode.experts) {
    outlook.vram_miss_rate += work.layers * work.vram_misses / uses;
    outlook.ram_miss_rate += work.layers * work.ram_misses / uses;
  }
  return outlook;
}

absl::StatusOr<Outlook> Planner::Best(const PlanRequest& request, const Usage& usage,
                                      const Hardware& hardware) const {
  const Candidate leanest = Leanest(usage);
  TIERLINE_TRY(Evaluate(request, usage, hardware, leanest).status());
  std::vector<Dial> dials = DialsFor(footprints_, request, usage);
  const auto candidate = [&] {
    Candidate turned = leanest;
    for (const Dial& dial : dials) dial.set(turned, dial.value);
    return turned;
  };
  const auto seconds = [&] {
    const auto outlook = Evaluate(request, usage, hardware, candidate());
    return outlook.ok() ? outlook->decode.total() : INFINITY;
  };
  // The KV dials come last, and start with all of it as high as it can be.
  for (auto dial = dials.rbegin(); dial != dials.rend() && std::isinf(seconds()); ++dial)
    dial->value = dial->most;
  Descend(dials, seconds);

  Candidate chosen = candidate();
  TIERLINE_ASSIGN(Outlook best, Evaluate(request, usage, hardware, chosen));
  const double most_seconds = kMostDecodeLoss * best.decode.total();
  for (int& chunk = chosen.choices.chunk_tokens;
       chunk < std::min<int64_t>(usage.prompt, kLongestChunk);) {
    chunk *= 2;
    auto longer = Evaluate(request, usage, hardware, chosen);
    if (longer.ok() && longer->decode.total() <= most_seconds &&
        longer->prefill_tok_s() > kLeastPrefillGain * best.prefill_tok_s())
      best = *std::move(longer);
  }
  if (!recorded_) return best;
  chosen.choices = best.plan.request.choices;
  return Evaluate(request, usage, hardware, chosen, *recorded_);
}

absl::StatusOr<LeastBudgets> Planner::Least(PlanRequest request, const Usage& usage,
                                            const Hardware& hardware) const {
  constexpr int64_t kPlenty = int64_t{1} << 61;
  const std::vector<int64_t> given = request.vram_bytes;
  request.ram_bytes = kPlenty;
  std::ranges::fill(request.vram_bytes, kPlenty / 64);
  TIERLINE_ASSIGN(const Outlook roomy, Evaluate(request, usage, hardware, Leanest(usage)));
  // What is not in VRAM needs buffers in RAM.
  for (size_t gpu = 0; gpu < given.size(); ++gpu)
    request.vram_bytes[gpu] = std::max(given[gpu], roomy.plan.vram.least_bytes[gpu]);
  TIERLINE_ASSIGN(const Outlook tight, Evaluate(request, usage, hardware, Leanest(usage)));
  return LeastBudgets{tight.plan.least_ram_bytes, roomy.plan.vram.least_bytes};
}

}  // namespace tierline
