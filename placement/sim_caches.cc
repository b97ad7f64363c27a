#include "placement/sim_caches.h"

#include <algorithm>

#include "placement/units.h"
#include "policies/stream_window.h"

namespace tierline {

void ExpertCounters::Add(const ExpertCounters& other) {
  *this = {choices + other.choices,       uses + other.uses,
           vram_hits + other.vram_hits,   uploads + other.uploads,
           misses + other.misses,         evictions + other.evictions,
           read_bytes + other.read_bytes, upload_bytes + other.upload_bytes};
}

ExpertWork ExpertCounters::AsWork(ExpertWork alike) const {
  alike.used = static_cast<double>(uses);
  alike.tokens_each = static_cast<double>(choices) / alike.used;
  alike.vram_misses = static_cast<double>(uses - vram_hits);
  alike.ram_misses = static_cast<double>(misses);
  alike.counted = true;
  return alike;
}

SimCaches::Cache::Cache(int64_t bytes, const ExpertCounts& counts, int window)
    : eviction(new ForecastEviction(counts, window)),
      ledger(bytes, std::unique_ptr<EvictionPolicy>(eviction)) {}

SimCaches::SimCaches(const Footprints& footprints, const Plan& plan)
    : footprints_(footprints),
      plan_(plan),
      ram_(plan.cache_bytes, CountsOfExperts(footprints.manifest), ForecastEviction::kLongWindow) {
  ram_.ledger.on_eviction = [this](const UnitKey&) { ++evictions_; };
  // Uploads that are not kept pass through borrowed room.
  const int64_t borrowed =
      plan.vram.largest_expert *
      std::min<int64_t>(footprints.manifest.experts_used, 2 * plan.mailbox.wave_experts);
  for (const GpuPlan& gpu : plan.vram.gpus) {
    gpus_.push_back(std::make_unique<Cache>(std::max<int64_t>(gpu.cache_bytes - borrowed, 0),
                                            CountsOfExperts(footprints.manifest),
                                            ForecastEviction::kShortWindow));
  }
}

int64_t SimCaches::vram_bytes() const {
  int64_t bytes = 0;
  for (const auto& gpu : gpus_) bytes += gpu->ledger.used_bytes();
  return bytes;
}

void SimCaches::CountExperts(std::span<const int32_t> ids) {
  ids_.assign(ids.begin(), ids.end());
  std::ranges::sort(ids_);
  experts_.clear();
  for (const int32_t id : ids_) {
    if (experts_.empty() || experts_.back().first != id) experts_.emplace_back(id, 0);
    ++experts_.back().second;
  }
}

void SimCaches::Run(int layer, std::span<const int32_t> ids, int64_t tokens,
                    const SplitRates& rates,
                    absl::FunctionRef<void(const ExpertCounters&)> on_chunk) {
  const ExpertLayer& experts = footprints_.manifest.expert_layers.at(layer);
  const bool on_gpu = plan_.vram.HomeOf(layer) >= 0;
  const auto top_k = static_cast<int>(std::ssize(ids) / tokens);
  int64_t most = plan_.chunk_tokens;
  if (const auto& roles = footprints_.layers.at(layer).roles; roles && !on_gpu) {
    const int64_t pairs = std::min(std::ssize(ids), roles->PairsThatFit(plan_.scratch_bytes));
    most = std::max<int64_t>(roles->TokensThatFit(plan_.scratch_bytes, pairs, top_k), 1);
  }
  if (!on_gpu && plan_.Caches(experts)) ram_.eviction->Routed(layer, ids, tokens);
  for (int64_t first = 0; first < tokens; first += most) {
    const int64_t count = std::min(most, tokens - first);
    const auto chunk = ids.subspan(first * top_k, count * top_k);
    CountExperts(chunk);
    ExpertCounters counters{std::ssize(chunk), std::ssize(experts_)};
    if (plan_.vram.resident[experts.weights[0]]) {
      counters.vram_hits = counters.uses;
    } else if (on_gpu) {
      ThroughVram(layer, chunk, count, tokens <= kMostDecodeTokens, rates, counters);
    }
    if (plan_.Caches(experts)) ThroughRam(layer, counters);
    on_chunk(counters);
  }
}

void SimCaches::ThroughVram(int layer, std::span<const int32_t> ids, int64_t tokens, bool keeps,
                            const SplitRates& rates, ExpertCounters& counters) {
  const int home = plan_.vram.HomeOf(layer);
  auto& [eviction, ledger] = *gpus_[home];
  eviction->Routed(layer, ids, tokens);
  const auto& roles = footprints_.layers.at(layer).roles;
  int64_t free_bytes = ledger.free_bytes();
  std::vector<Miss> misses;
  slots_.clear();
  ids_.clear();
  size_t kept = 0;
  for (const auto& [expert, count] : experts_) {
    if (const auto slot = ledger.Find(UnitKey::Expert(layer, expert))) {
      ledger.Pin(*slots_.emplace_back(slot));
      continue;
    }
    const int64_t bytes = VramExpertBytes(footprints_.manifest, layer, expert);
    free_bytes -= bytes;
    misses.push_back({bytes, roles ? 3 * roles->width * roles->hidden : 0, count,
                      ReusesOfUpload(free_bytes >= 0, keeps, eviction->RateOf(layer, expert))});
    ids_.insert(ids_.end(), count, expert);
    experts_[kept++] = std::pair(expert, count);
  }
  experts_.resize(kept);
  counters.vram_hits = std::ssize(slots_);
  if (plan_.Caches(footprints_.manifest.expert_layers.at(layer)))
    ram_.eviction->Routed(layer, ids_, tokens);

  const std::vector<bool> uploaded =
      rates.cpu_weight > 0 ? ChooseUploads(misses, rates) : std::vector(misses.size(), true);
  for (size_t i = 0; i < misses.size(); ++i) {
    if (!uploaded[i]) continue;
    ++counters.uploads;
    counters.upload_bytes += misses[i].bytes;
    slots_.push_back(ledger.Admit(UnitKey::Expert(layer, experts_[i].first), misses[i].bytes,
                                  [&](Slot) { return keeps; }));
  }
  for (const auto& slot : slots_) {
    if (slot) ledger.Unpin(*slot);
  }
}

// Step for step as UnitStream does it.
void SimCaches::ThroughRam(int layer, ExpertCounters& counters) {
  Ledger& ledger = ram_.ledger;
  slots_.clear();
  ids_.clear();
  for (const auto& [expert, count] : experts_) {
    if (const auto slot = ledger.Find(UnitKey::Expert(layer, expert))) {
      ledger.Pin(*slots_.emplace_back(slot));
    } else {
      ids_.push_back(expert);
    }
  }
  counters.misses = std::ssize(ids_);
  StreamWindow window{experts_.size(), slots_.size(), slots_.size()};
  while (window.group_end < window.size) {
    const int64_t pinned = ledger.pinned_bytes();
    for (size_t left = window.MayRead();
         left > 0 && ledger.pinned_bytes() - pinned < StreamWindow::kMostBytesAtOnce; --left) {
      const UnitKey unit = UnitKey::Expert(layer, ids_[window.held_end - window.hits]);
      const UnitExtents extents = ExtentsOf(unit, footprints_.manifest, plan_);
      const auto slot = ledger.Admit(unit, UnitBytes(extents));
      // Without room it goes through the stream's own buffer.
      if (!slot && window.holds_more()) break;
      for (const Extent& extent : extents) counters.read_bytes += extent.paged_bytes();
      slots_.push_back(slot);
      ++window.held_end;
    }
    window.StartGroup();
    for (size_t i = window.group_start; i < window.group_end; ++i) {
      if (slots_[i]) ledger.Unpin(*slots_[i]);
    }
  }
  counters.evictions = std::exchange(evictions_, 0);
}

}  // namespace tierline
