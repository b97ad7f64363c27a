#include "policies/forecast_eviction.h"

#include <algorithm>
#include <bit>

namespace tierline {
namespace {

// A miss costs its bytes and a latency that is worth about this many more. So per byte of room, a
// small expert saves more than a large one that is used as often.
constexpr float kLatencyBytes = 256 << 10;
constexpr float kUsualBytes = 1 << 20;

float SizeFactor(int64_t bytes) {
  const auto share = [](float of) { return of / (of + kLatencyBytes); };
  return share(static_cast<float>(bytes)) / share(kUsualBytes);
}

std::vector<int> InOrder(const ExpertCounts& counts) {
  std::vector<int> experts;
  for (const auto& [number, count] : counts) experts.push_back(count);
  return experts;
}

}  // namespace

ForecastEviction::ForecastEviction(const ExpertCounts& counts, int window)
    : forecast_(InOrder(counts), window) {
  for (const auto& [number, count] : counts) {
    index_of_layer_[number] = static_cast<int>(layers_.size());
    layers_.push_back(
        {number, std::vector(count, -1), std::vector<float>(count), std::vector(count, kStays)});
  }
}

void ForecastEviction::Admitted(Slot slot, const UnitKey& unit, int64_t bytes) {
  if (slot >= std::ssize(places_)) places_.resize(slot + 1);
  const auto layer = unit.is_expert() ? index_of_layer_.find(unit.layer) : index_of_layer_.end();
  if (layer == index_of_layer_.end()) {
    places_[slot] = {.last_used = calls_};
    return others_->Admitted(slot, unit, bytes);
  }
  const Place& place =
      places_[slot] = {layer->second, static_cast<int>(unit.begin), SizeFactor(bytes)};
  layers_[place.layer].slots[place.expert] = slot;
  layers_[place.layer].sizes[place.expert] = place.size;
  SetKey(slot, false);
}

void ForecastEviction::SetKey(Slot slot, bool may_go) {
  const Place& place = places_[slot];
  // A forgotten unit keeps its slot while it is pinned, and its expert may be admitted again.
  if (place.layer < 0 || layers_[place.layer].slots[place.expert] != slot) return;
  Layer& layer = layers_[place.layer];
  const float wait = forecast_.Waits(place.layer)[place.expert] * layer.sizes[place.expert];
  const Key key = may_go ? std::bit_cast<Key>(wait) : kStays;
  const Key before = std::exchange(layer.keys[place.expert], key);
  if (layer.worst)
    layer.worst = before == layer.worst ? std::nullopt : std::optional(std::max(*layer.worst, key));
}

void ForecastEviction::Used(Slot slot) {
  places_[slot].last_used = calls_;
  places_[slot].layer < 0 ? others_->Used(slot) : SetKey(slot, false);
}

void ForecastEviction::Released(Slot slot) { SetKey(slot, true); }

void ForecastEviction::Removed(Slot slot) {
  const Place& place = places_[slot];
  if (place.layer < 0) return others_->Removed(slot);
  SetKey(slot, false);
  if (Slot& own = layers_[place.layer].slots[place.expert]; own == slot) own = -1;
}

void ForecastEviction::Expected(Slot slot) {
  const Place& place = places_[slot];
  if (place.layer >= 0) layers_[place.layer].sizes[place.expert] = 0;
}

void ForecastEviction::Routed(int number, std::span<const int32_t> experts, int64_t tokens) {
  const int index = index_of_layer_.at(number);
  forecast_.Observe(index, experts, tokens);
  ++calls_;
  Rekey(index);
}

void ForecastEviction::Assume(int number, std::span<const float> rates) {
  forecast_.Assume(index_of_layer_.at(number), rates);
  Rekey(index_of_layer_.at(number));
}

void ForecastEviction::Rekey(int index) {
  Layer& layer = layers_[index];
  const std::span<const float> waits = forecast_.Waits(index);
  for (size_t expert = 0; expert < waits.size(); ++expert) {
    if (layer.sizes[expert] == 0 && layer.slots[expert] >= 0)
      layer.sizes[expert] = places_[layer.slots[expert]].size;
  }
  for (size_t expert = 0; expert < waits.size(); ++expert) {
    const auto key = std::bit_cast<Key>(waits[expert] * layer.sizes[expert]);
    layer.keys[expert] = layer.keys[expert] == kStays ? kStays : key;
  }
  layer.worst.reset();
}

std::optional<std::pair<Slot, float>> ForecastEviction::WorstExpert() {
  const auto count = static_cast<int>(layers_.size());
  const Layer* worst = nullptr;
  float longest = -1;
  for (int ahead = 0, index = count > 0 ? forecast_.next_layer() : 0; ahead < count; ++ahead) {
    Layer& layer = layers_[index];
    index = index + 1 == count ? 0 : index + 1;
    if (!layer.worst) {
      Key largest = kStays;
      for (const Key key : layer.keys) largest = std::max(largest, key);
      layer.worst = largest;
    }
    if (layer.worst == kStays) continue;
    const float wait = std::bit_cast<float>(*layer.worst) +
                       static_cast<float>(ahead + 1) / static_cast<float>(count);
    if (wait > longest) std::tie(worst, longest) = std::pair(&layer, wait);
  }
  if (worst == nullptr) return std::nullopt;
  return std::pair(
      worst->slots[std::ranges::find(worst->keys, *worst->worst) - worst->keys.begin()], longest);
}

std::optional<Slot> ForecastEviction::Victim(absl::FunctionRef<bool(Slot)> may_go) {
  std::optional<Slot> victim;
  // Offers experts until one goes, or until those left will be used within `tokens`.
  const auto offer_experts = [&](float tokens) {
    for (auto worst = WorstExpert(); worst && worst->second > tokens; worst = WorstExpert()) {
      if (may_go(worst->first)) return (victim = worst->first).has_value();
      SetKey(refused_.emplace_back(worst->first), false);
    }
    return false;
  };
  // Any other unit is expected to wait as long again as it has.
  const auto other = others_->Victim([&](Slot slot) {
    const auto calls = static_cast<float>(calls_ - places_[slot].last_used);
    return offer_experts(calls / std::max(static_cast<float>(layers_.size()), 1.0F)) ||
           may_go(slot);
  });
  if (!other) offer_experts(-1);
  for (const Slot slot : refused_) SetKey(slot, true);
  refused_.clear();
  return victim ? victim : other;
}

float ForecastEviction::RateOf(Slot slot) const {
  const Place& place = places_[slot];
  if (place.layer < 0 || layers_[place.layer].sizes[place.expert] == 0) return 1;
  return RateOf(layers_[place.layer].number, place.expert);
}

float ForecastEviction::RateOf(int number, int expert) const {
  return 1 / (1 + forecast_.Waits(index_of_layer_.at(number))[expert]);
}

int ForecastEviction::ScoreNext(int64_t tokens, std::vector<float>& scores) const {
  forecast_.ScoreNext(tokens, scores);
  return layers_[forecast_.next_layer()].number;
}

}  // namespace tierline
