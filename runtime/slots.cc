#include "runtime/slots.h"

#include "placement/units.h"
#include "policies/forecast_eviction.h"

namespace tierline {

Slots::Slots(std::shared_ptr<Model> model, int32_t count)
    : model_(std::move(model)),
      count_(count),
      ledger_(count, std::make_unique<ForecastEviction>(CountsOfExperts(model_->manifest),
                                                        ForecastEviction::kShortWindow)) {
  ledger_.on_eviction = [counters = &model_->store->counters()[WeightClass::kExpert]](
                            const UnitKey&) { ++counters->vram_evictions; };
}

absl::StatusOr<std::vector<int32_t>> Slots::Place(int layer, std::span<const int32_t> experts,
                                                  std::span<int32_t> places) {
  TIERLINE_TRY(model_->Layer(layer, experts).status());
  const std::vector<UnitKey> units = DistinctExperts(layer, experts);
  if (std::ssize(units) > count_)
    return OverBudget("%d experts cannot be in %d slots at once", units.size(), count_);
  if (!experts.empty()) ledger_.policy().Routed(layer, experts, model_->TokensOf(experts));
  std::vector<Slot> pinned;
  std::vector<int32_t> absent;
  for (const UnitKey& unit : units) {
    if (const auto slot = ledger_.Find(unit)) {
      ledger_.Pin(pinned.emplace_back(*slot));
    } else {
      absent.push_back(static_cast<int32_t>(unit.begin));
    }
  }
  ClassCounters& counters = model_->store->counters()[WeightClass::kExpert];
  counters.vram_hits += std::ssize(pinned);
  counters.uploads += std::ssize(absent);
  for (const int32_t expert : absent) {
    pinned.push_back(*ledger_.Admit(UnitKey::Expert(layer, expert), 1));
    counters.upload_bytes += VramExpertBytes(model_->manifest, layer, expert);
  }
  for (size_t i = 0; i < experts.size(); ++i)
    places[i] = static_cast<int32_t>(
        ledger_.RangeOf(*ledger_.Find(UnitKey::Expert(layer, experts[i]))).offset);
  for (const Slot slot : pinned) ledger_.Unpin(slot);
  return absent;
}

}  // namespace tierline
