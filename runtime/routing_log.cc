#include "runtime/routing_log.h"

#include <algorithm>
#include <cstring>

#include "io/safetensors_writer.h"
#include "runtime/unit_stream.h"

namespace tierline {
namespace {

constexpr float kRememberedTokens = 2048;
constexpr const char* kHotSetFormat = "tierline-hot-set";
constexpr const char* kHotSetVersion = "1";

absl::StatusOr<std::vector<float>> ReadRates(const std::filesystem::path& path,
                                             uint64_t fingerprint, size_t experts) {
  TIERLINE_ASSIGN(const Container file, OpenContainer(path));
  if (file.metadata.String("format") != kHotSetFormat)
    return BadFile("%s is not a hot set", path.string());
  if (file.metadata.String("version") != kHotSetVersion) {
    return Unsupported("%s is a hot set of version %s; this release reads %s", path.string(),
                       Printable(file.metadata.String("version")), kHotSetVersion);
  }
  if (file.metadata.String("model") != absl::StrFormat("%016x", fingerprint))
    return BadFile("%s is the hot set of another model", path.string());
  const Tensor* tensor = file.Find("rates");
  if (tensor == nullptr || tensor->type->name != "F32" ||
      std::cmp_not_equal(tensor->extent.bytes, 4 * experts))
    return BadFile("%s does not have a rate for each expert", path.string());
  TIERLINE_ASSIGN(const std::vector<uint8_t> bytes, file.ReadAll(*tensor));
  std::vector<float> rates(experts);
  std::memcpy(rates.data(), bytes.data(), bytes.size());
  if (!std::ranges::all_of(rates, [](float rate) { return rate >= 0 && rate <= 1; }))
    return BadFile("%s holds a rate that is not from 0 to 1", path.string());
  return rates;
}

}  // namespace

RoutingLog::RoutingLog(WeightStore& store, int64_t trace_tokens)
    : store_(store), most_tokens_(trace_tokens) {
  const auto& layers = store.manifest.expert_layers;
  for (const auto& [number, layer] : layers) {
    uses_.resize(uses_.size() + layer.count);
    trace_.experts = std::max(trace_.experts, layer.count);
  }
  float* next = uses_.data();
  for (const auto& [number, layer] : layers) {
    layers_.emplace(number, Layer{layers_.size(), std::span(next, layer.count)});
    next += layer.count;
  }
  trace_.layers = static_cast<int>(layers.size());
  trace_.top_k = store.manifest.experts_used;
  trace_.chosen.resize(trace_tokens * trace_.layers * trace_.top_k);
}

void RoutingLog::Add(int number, std::span<const int32_t> experts, int64_t tokens) {
  const absl::MutexLock lock(&mutex_);
  Layer& layer = layers_.at(number);
  const auto exists = [&](int32_t expert) {
    return expert >= 0 && expert < std::ssize(layer.uses);
  };
  for (const int32_t expert : experts) {
    if (exists(expert)) ++layer.uses[expert];
  }
  for (layer.tokens += static_cast<float>(tokens); layer.tokens > kRememberedTokens;
       layer.tokens /= 2) {
    for (float& uses : layer.uses) uses = uses < 1e-3F ? 0 : uses / 2;
  }

  // After a gap, a layer's rows would sit beside other tokens' rows.
  if (layer.recorded == most_tokens_ || misaligned_) return;
  misaligned_ =
      std::ssize(experts) != tokens * trace_.top_k || !std::ranges::all_of(experts, exists);
  for (int64_t token = 0; !misaligned_ && token < tokens && layer.recorded < most_tokens_;
       ++token) {
    std::ranges::copy(
        experts.subspan(token * trace_.top_k, trace_.top_k),
        &trace_.chosen[(layer.recorded++ * trace_.layers + layer.index) * trace_.top_k]);
  }
}

absl::Status RoutingLog::SaveTrace(const std::filesystem::path& path) {
  const absl::MutexLock lock(&mutex_);
  trace_.tokens = layers_.empty() ? 0 : most_tokens_;
  for (const auto& [number, layer] : layers_)
    trace_.tokens = std::min(trace_.tokens, layer.recorded);
  if (trace_.tokens > 0) return trace_.Write(path);
  if (!recording())
    return BadArgument("no routing was recorded; open the model with record-tokens");
  return BadArgument("no token has been through every layer with %d experts in each", trace_.top_k);
}

absl::Status RoutingLog::SaveHotSet(const std::filesystem::path& path, uint64_t fingerprint) {
  std::vector<float> rates;
  {
    const absl::MutexLock lock(&mutex_);
    for (const auto& [number, layer] : layers_) {
      for (const float uses : layer.uses)
        rates.push_back(std::min(uses / std::max(layer.tokens, 1.0F), 1.0F));
    }
  }
  const TensorToWrite tensor{"rates", "F32", {std::ssize(rates)}, std::as_bytes(std::span(rates))};
  return WriteSafetensors(path, {&tensor, 1},
                          {{"format", kHotSetFormat},
                           {"version", kHotSetVersion},
                           {"model", absl::StrFormat("%016x", fingerprint)}});
}

absl::Status RoutingLog::WarmStart(const std::filesystem::path& path, uint64_t fingerprint) {
  std::vector<float> rates;
  {
    const absl::MutexLock lock(&mutex_);
    TIERLINE_ASSIGN(rates, ReadRates(path, fingerprint, uses_.size()));
    // A short run should add to what was known, and not replace it.
    constexpr float kTokens = kRememberedTokens / 8;
    for (size_t i = 0; i < rates.size(); ++i) uses_[i] += kTokens * rates[i];
    for (auto& [number, layer] : layers_) layer.tokens += kTokens;
  }
  return ReadHottest(rates);
}

absl::Status RoutingLog::ReadHottest(std::span<const float> rates) {
  std::vector<std::pair<float, UnitKey>> ranked;
  for (const auto& [number, layer] : store_.manifest.expert_layers) {
    const auto own = std::exchange(rates, rates.subspan(layer.count)).first(layer.count);
    if (!store_.CachesLayer(number)) continue;
    store_.cache().WithLedger([&, at = number](Ledger&) { store_.eviction().Assume(at, own); });
    for (int expert = 0; expert < layer.count; ++expert) {
      if (own[expert] > 0) ranked.emplace_back(own[expert], UnitKey::Expert(number, expert));
    }
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& each) { return each.first; });
  std::vector<UnitKey> units;
  int64_t room = store_.cache().capacity();
  for (const auto& [rate, unit] : ranked) {
    room -= UnitBytes(ExtentsOf(unit, store_.manifest, store_.plan));
    if (room < 0) break;
    units.push_back(unit);
  }
  UnitStream stream(store_.cache(), store_.stream_cache(), units);
  while (true) {
    TIERLINE_ASSIGN(const auto batch, stream.Next(units.size()));
    if (batch.empty()) return absl::OkStatus();
  }
}

}  // namespace tierline
