#include "policies/forecast_eviction.h"

#include <algorithm>
#include <bit>

#include "io/reserve.h"
#include "policies/vectorised.h"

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

// A miss looks at this many of a layer's experts, so that its cost does not grow with their number.
constexpr size_t kMostSearched = 1024;

std::vector<int> InOrder(const ExpertCounts& counts) {
  std::vector<int> experts;
  for (const auto& [number, count] : counts) experts.push_back(count);
  return experts;
}

}  // namespace

ForecastEviction::ForecastEviction(const ExpertCounts& counts, int window)
    : forecast_(InOrder(counts), window), worst_layer_(static_cast<int>(counts.size())) {
  for (const auto& [number, count] : counts) {
    index_of_layer_[number] = static_cast<int>(layers_.size());
    layers_.push_back({number, std::vector(count, -1), std::vector<float>(count), Tournament(count),
                       std::vector(count, -1), std::vector<bool>(count)});
    layers_.back().expected.reserve(count);
  }
}

void ForecastEviction::Admitted(Slot slot, const UnitKey& unit, int64_t bytes) {
  if (slot >= std::ssize(places_)) places_.resize(slot + 1);
  Reserve(refused_, places_.size());
  const auto layer = unit.is_expert() ? index_of_layer_.find(unit.layer) : index_of_layer_.end();
  if (layer == index_of_layer_.end()) {
    places_[slot] = {.last_used = calls_};
    return others_->Admitted(slot, unit, bytes);
  }
  if (!class_of_size_.contains(bytes)) {
    for (Layer& each : layers_) Reserve(each.worst_of_class, class_of_size_.size() + 1);
    ReserveEntries(class_of_size_, class_of_size_.size() + 1);
  }
  const Place& place =
      places_[slot] = {layer->second, static_cast<int>(unit.begin), SizeFactor(bytes)};
  layers_[place.layer].slots[place.expert] = slot;
  layers_[place.layer].sizes[place.expert] = place.size;
  layers_[place.layer].classes[place.expert] =
      class_of_size_.try_emplace(bytes, class_of_size_.size()).first->second;
  SetKey(slot, false);
}

TIERLINE_VECTORISED void ForecastEviction::SetKey(Slot slot, bool may_go) {
  const Place& place = places_[slot];
  // A forgotten unit keeps its slot while it is pinned, and its expert may be admitted again.
  if (place.layer < 0 || layers_[place.layer].slots[place.expert] != slot) return;
  Layer& layer = layers_[place.layer];
  layer.worst_of_class.clear();
  if (!may_go) return layer.keys.Set(place.expert, kStays);
  const float wait = forecast_.Waits(place.layer)[place.expert] * layer.sizes[place.expert];
  layer.keys.Set(place.expert, std::bit_cast<Key>(wait));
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
  if (place.layer < 0) return;
  Layer& layer = layers_[place.layer];
  layer.sizes[place.expert] = 0;
  if (!layer.is_listed[place.expert]) layer.expected.push_back(place.expert);
  layer.is_listed[place.expert] = true;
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

TIERLINE_VECTORISED void ForecastEviction::Rekey(int index) {
  Layer& layer = layers_[index];
  const std::span<const float> waits = forecast_.Waits(index);
  for (const int expert : layer.expected) {
    layer.is_listed[expert] = false;
    if (layer.slots[expert] >= 0) layer.sizes[expert] = places_[layer.slots[expert]].size;
  }
  layer.expected.clear();
  layer.worst_of_class.clear();
  layer.keys.ChangeAll([waits, sizes = layer.sizes.data()](std::span<Key> keys) {
    // All bits of kStays are set, so this keeps it without a branch.
    for (size_t expert = 0; expert < waits.size(); ++expert)
      keys[expert] = std::bit_cast<Key>(waits[expert] * sizes[expert]) | keys[expert] >> 31;
  });
}

ForecastEviction::Key ForecastEviction::FromNow(int index, Key key) const {
  const int count = forecast_.layers();
  const int ahead = index - forecast_.last_layer() + (index > forecast_.last_layer() ? 0 : count);
  return key == kStays ? kStays
                       : std::bit_cast<Key>(std::bit_cast<float>(key) +
                                            static_cast<float>(ahead) / static_cast<float>(count));
}

TIERLINE_VECTORISED std::optional<Slot> ForecastEviction::OfferExperts(
    float tokens, absl::FunctionRef<bool(Slot)> may_go) {
  while (worst_layer_.largest() > std::bit_cast<Key>(tokens)) {
    const auto index = static_cast<int>(worst_layer_.winner());
    Layer& layer = layers_[index];
    const size_t expert = layer.keys.winner();
    if (may_go(layer.slots[expert])) return layer.slots[expert];
    refused_.push_back(layer.slots[expert]);
    layer.keys.Set(expert, kStays);
    worst_layer_.Set(index, FromNow(index, layer.keys.largest()));
  }
  return std::nullopt;
}

std::optional<Slot> ForecastEviction::Victim(absl::FunctionRef<bool(Slot)> may_go) {
  worst_layer_.ChangeAll([&](std::span<Key> keys) {
    for (int index = 0; index < forecast_.layers(); ++index)
      keys[index] = FromNow(index, layers_[index].keys.largest());
  });
  std::optional<Slot> victim;
  // Any other unit is expected to wait as long again as it has.
  const auto other = others_->Victim([&](Slot slot) {
    const auto calls = static_cast<float>(calls_ - places_[slot].last_used);
    victim = OfferExperts(calls / std::max(static_cast<float>(layers_.size()), 1.0F), may_go);
    return victim || may_go(slot);
  });
  if (!other) victim = OfferExperts(0, may_go);
  for (const Slot slot : refused_) SetKey(slot, true);
  refused_.clear();
  return victim ? victim : other;
}

std::pair<size_t, size_t> ForecastEviction::Searched(const Layer& layer) {
  const size_t count = layer.classes.size();
  if (count <= kMostSearched) return {0, count};
  const size_t begin = std::min(layer.keys.winner(), count - kMostSearched);
  return {begin, begin + kMostSearched};
}

ForecastEviction::Key ForecastEviction::WorstOfClass(Layer& layer, int32_t size_class) {
  layer.worst_of_class.resize(class_of_size_.size(), kUnknown);
  if (layer.worst_of_class[size_class] != kUnknown) return layer.worst_of_class[size_class];
  const std::span<const Key> keys = layer.keys.all();
  Key worst = kStays;
  const auto [begin, end] = Searched(layer);
  for (size_t expert = begin; expert < end; ++expert)
    worst = std::max(worst, keys[expert] | (layer.classes[expert] == size_class ? 0 : kStays));
  return layer.worst_of_class[size_class] = worst;
}

// In a large cache a few layers stand for all.
bool ForecastEviction::IsInWorstQuarter(int index, Key key) const {
  const auto wait = std::bit_cast<float>(FromNow(index, key));
  constexpr int kEnough = 512;
  int worse = 0;
  int all = 0;
  for (int step = 0; step < forecast_.layers() && all < kEnough; ++step) {
    const int other = (index + step) % forecast_.layers();
    const float bar = wait - std::bit_cast<float>(FromNow(other, 0));
    const Key least = other == index ? key : std::max(std::bit_cast<Key>(bar), kStays);
    const auto [begin, end] = Searched(layers_[other]);
    for (const Key each : layers_[other].keys.all().subspan(begin, end - begin)) {
      worse += each > least ? 1 : 0;
      all += each != kStays ? 1 : 0;
    }
  }
  return worse <= all / 4;
}

TIERLINE_VECTORISED std::optional<Slot> ForecastEviction::WorstOfSize(int32_t size_class) {
  Key worst = kStays;
  int home = 0;
  for (int index = 0; index < forecast_.layers(); ++index) {
    const Key key = FromNow(index, WorstOfClass(layers_[index], size_class));
    if (key > worst) std::tie(worst, home) = std::pair(key, index);
  }
  if (worst == kStays || !IsInWorstQuarter(home, layers_[home].worst_of_class[size_class]))
    return std::nullopt;
  const Layer& layer = layers_[home];
  size_t expert = Searched(layer).first;
  while (layer.keys.all()[expert] != layer.worst_of_class[size_class] ||
         layer.classes[expert] != size_class)
    ++expert;
  return layer.slots[expert];
}

std::optional<Slot> ForecastEviction::VictimOfSize(
    int64_t bytes, int64_t units,
    absl::FunctionRef<std::optional<int64_t>(Slot)> size_if_it_may_go) {
  const auto found = class_of_size_.find(bytes);
  if (found == class_of_size_.end() || others_->Victim([](Slot) { return true; }))
    return EvictionPolicy::VictimOfSize(bytes, units, size_if_it_may_go);
  const std::optional<Slot> victim = WorstOfSize(found->second);
  return victim && size_if_it_may_go(*victim) ? victim : std::nullopt;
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
