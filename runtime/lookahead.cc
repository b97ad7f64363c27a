#include "runtime/lookahead.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/stopwatch.h"
#include "runtime/operations.h"

namespace tierline {
namespace {

constexpr int64_t kMostGuesses = 96;

}  // namespace

Lookahead::Lookahead(Model& model, bool guessing)
    : model_(model),
      store_(*model.store),
      counters_(store_.counters()[WeightClass::kExpert]),
      guessing_(guessing) {
  for (int id = 0; id < std::ssize(model.manifest.weights); ++id) {
    const Weight& weight = model.manifest.weights[id];
    const auto layer = model.manifest.expert_layers.find(weight.place.layer);
    if (weight.kind() == WeightClass::kRouter && layer != model.manifest.expert_layers.end() &&
        weight.rows == layer->second.count && model.plan.weights[id].resident_rows == weight.rows &&
        CheckComputable(weight).ok())
      routers_[layer->first] = id;
  }
}

void Lookahead::Routed(int layer, std::span<const int32_t> experts, int64_t tokens) {
  const absl::MutexLock lock(&mutex_);
  const Timeline::Span span(model_.timeline(), "policy", "observe", layer);
  const Totals now{counters_.stall_nanoseconds, counters_.misses};
  const Totals before = std::exchange(before_, now);
  guesser_.Resolve(experts, layer == guessed_layer_);
  const bool late = store_.cache().EndGuesses(std::exchange(guessed_, {}), layer, experts);
  guesser_.Learn({static_cast<double>(now.stall_nanoseconds - before.stall_nanoseconds) * 1e-9,
                  now.misses - before.misses, late});
  store_.cache().WithLedger(
      [&](Ledger& ledger) { ledger.policy().Routed(layer, experts, tokens); });
  tokens_ = tokens;
  top_k_ = std::max(model_.manifest.experts_used, static_cast<int>(std::ssize(experts) / tokens));
}

void Lookahead::GuessNext(absl::FunctionRef<bool(const UnitKey&)> is_above) {
  const absl::MutexLock lock(&mutex_);
  const int64_t tokens = std::exchange(tokens_, 0);
  if (!guessing_ || tokens == 0) return;
  std::span<const Guess> guesses;
  store_.cache().WithLedger([&](Ledger& ledger) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const Timeline::Span span(model_.timeline(), "policy", "predict");
    guessed_layer_ = store_.eviction().ScoreNext(tokens, scores_);
    if (!store_.CachesLayer(guessed_layer_)) return;
    const bool by_router = std::exchange(router_layer_, -1) == guessed_layer_;
    guesses = guesser_.Choose(by_router    ? Predictor::kRouter
                              : tokens > 1 ? Predictor::kHistoryOfBatch
                                           : Predictor::kHistory,
                              by_router ? router_scores_ : scores_,
                              static_cast<int>(std::min(2 * tokens * top_k_, kMostGuesses)),
                              [&, layer = guessed_layer_](int expert) {
                                const UnitKey unit = UnitKey::Expert(layer, expert);
                                return !ledger.Find(unit) && !is_above(unit);
                              });
  });
  if (guesses.empty()) return;

  const Stopwatch watch;
  for (const Guess& guess : guesses)
    guessed_.push_back(UnitKey::Expert(guessed_layer_, guess.expert));
  // A batch computes for so long between two looks at the queue that a guess's share of it is too
  // little.
  const size_t started = store_.cache().StartEarly(
      guessed_, tokens > kMostDecodeTokens / 4 ? Priority::kDemand : Priority::kGuess, true,
      [&](size_t i, Slot victim) { return store_.eviction().RateOf(victim) < guesses[i].chance; });
  guesser_.LearnReadCost(watch.seconds(), static_cast<int64_t>(started));
}

absl::Status Lookahead::HintRouterInput(int layer, const float* x, int64_t tokens, int64_t width) {
  TIERLINE_TRY(model_.Layer(layer, {}).status());
  const auto next = model_.manifest.expert_layers.upper_bound(layer);
  if (next == model_.manifest.expert_layers.end() || !routers_.contains(next->first))
    return absl::OkStatus();
  const int id = routers_.at(next->first);
  const Weight& router = model_.manifest.weights[id];
  if (width != router.cols)
    return BadArgument("the routers take %d inputs, not %d", router.cols, width);
  if (!guessing_ || tokens == 0 || tokens > kMostDecodeTokens || !store_.CachesLayer(next->first))
    return absl::OkStatus();

  if (const absl::MutexLock lock(&mutex_); !guesser_.WantsRouter()) return absl::OkStatus();
  const Stopwatch watch;
  std::vector<float> logits(tokens * router.rows);
  const tierline_product product{id, router.rows, logits.data()};
  TIERLINE_TRY(CpuMatmul(model_, {&product, 1}, x, tokens, width));
  const absl::MutexLock lock(&mutex_);
  ScoreByRouter(logits, tokens);
  router_layer_ = next->first;
  guesser_.LearnRouterCost(watch.seconds());
  return absl::OkStatus();
}

// By an expert's best rank among the tokens. The guesser learns what each rank is worth.
void Lookahead::ScoreByRouter(std::span<const float> logits, int64_t tokens) {
  const int64_t experts = std::ssize(logits) / tokens;
  const int64_t ranks =
      std::min<int64_t>(2 * std::max({model_.manifest.experts_used, top_k_, 1}), experts);
  router_scores_.assign(experts, 0);
  std::vector<int> order(experts);
  for (int64_t token = 0; token < tokens; ++token) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + ranks, std::greater(), [&](int expert) {
      const float logit = logits[token * experts + expert];
      return std::isnan(logit) ? -INFINITY : logit;
    });
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const float root = 1 - 0.8F * static_cast<float>(rank) / static_cast<float>(ranks);
      router_scores_[order[rank]] = std::max(router_scores_[order[rank]], root * root);
    }
  }
}

}  // namespace tierline
