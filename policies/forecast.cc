#include "policies/forecast.h"

#include <algorithm>
#include <cmath>

#include "policies/vectorised.h"

namespace tierline {
namespace {

// In tokens. Their blend falls off like a power law, as reuse does.
constexpr std::array kHalfLives = {2.0F, 12.0F, 96.0F};
constexpr std::array kShares = {0.22F, 0.33F, 0.45F};
// How much similar tokens count: for this token, for the next, and for those up to kAhead.
constexpr float kNextShare = 0.9F;
constexpr float kSoonShare = 0.8F;
constexpr float kLaterShare = 0.7F;
constexpr int kAhead = 7;
constexpr float kAheadDecay = 0.67F;
// An old favourite that goes unused for this many tokens probably belonged to another topic.
constexpr float kDoubtfulAge = 30;
constexpr float kPromptSteps = 16;
// Below this, rates are noise, and experts go by age alone.
constexpr float kLeastRate = 1.0F / 300;

}  // namespace

Forecast::Forecast(std::span<const int> experts_by_layer, int window)
    : similar_(experts_by_layer, window) {
  for (const int experts : experts_by_layer) {
    Layer& layer = layers_.emplace_back();
    layer.averages.fill(std::vector<float>(experts));
    layer.rates.resize(experts);
    layer.ages.resize(experts);
    layer.waits.resize(experts, 1 / kLeastRate);
    uses_.reserve(experts);
    soon_.reserve(experts);
  }
}

void Forecast::Blend(Layer& layer, std::span<const float> uses, float steps) {
  std::ranges::fill(layer.rates, kLeastRate);
  for (int scale = 0; scale < kScales; ++scale) {
    const float kept = std::exp2(-steps / kHalfLives[scale]);
    layer.weights[scale] += (1 - kept) * (1 - layer.weights[scale]);
    const float share = kShares[scale] / layer.weights[scale];
    float* averages = layer.averages[scale].data();
    for (size_t expert = 0; expert < uses.size(); ++expert) {
      // The floor keeps subnormal numbers out.
      averages[expert] = kept * averages[expert] + (1 - kept) * (uses[expert] + 1e-20F);
      layer.rates[expert] += share * averages[expert];
    }
  }
}

TIERLINE_VECTORISED void Forecast::Observe(int number, std::span<const int32_t> experts,
                                           int64_t tokens) {
  Layer& layer = layers_[last_layer_ = number];
  const bool prompt = tokens > kMostDecodeTokens;
  uses_.assign(layer.rates.size(), 0);
  for (const int32_t expert : experts)
    uses_[expert] = std::min(uses_[expert] + (prompt ? 1 / static_cast<float>(tokens) : 1), 1.0F);
  for (size_t expert = 0; expert < uses_.size(); ++expert)
    layer.ages[expert] = uses_[expert] > 0 ? 0 : layer.ages[expert] + 1;
  Blend(layer, uses_, prompt ? kPromptSteps : 1);

  similar_.Observe(number, experts.last(experts.size() / tokens));
  std::ranges::fill(uses_, 0);
  soon_.assign(uses_.size(), 0);
  similar_.AddChoices(number, 1, kSoonShare, soon_);
  float weight = kLaterShare * (1 - kAheadDecay);
  for (int ahead = 2; ahead <= kAhead; ++ahead, weight *= kAheadDecay)
    similar_.AddChoices(number, ahead, weight, uses_);
  for (size_t expert = 0; expert < uses_.size(); ++expert) {
    const float later = (1 - kLaterShare) * layer.rates[expert] + uses_[expert];
    const float soon = (1 - kSoonShare) * later + soon_[expert];
    const float doubt = layer.ages[expert] * layer.ages[expert] / (kDoubtfulAge * kDoubtfulAge);
    layer.waits[expert] = std::max(1 - soon, 0.0F) / (later + 0.25F * soon_[expert]) *
                          (1 + doubt + 0.1F * doubt * doubt);
  }
}

void Forecast::Assume(int number, std::span<const float> rates) {
  Layer& layer = layers_[number];
  Blend(layer, rates, kPromptSteps);
  for (size_t expert = 0; expert < rates.size(); ++expert)
    layer.waits[expert] = std::max(1 - layer.rates[expert], 0.0F) / layer.rates[expert];
}

void Forecast::ScoreNext(int64_t tokens, std::vector<float>& scores) const {
  const int number = next_layer();
  scores = layers_[number].rates;
  if (tokens > 1) {
    for (float& score : scores) score = 1 - 1 / (1 + static_cast<float>(tokens) * score);
    return;
  }
  for (float& score : scores) score *= 1 - kNextShare;
  similar_.AddChoices(number, number == 0 ? 1 : 0, kNextShare, scores);
}

}  // namespace tierline
