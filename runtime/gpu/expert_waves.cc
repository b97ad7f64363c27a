#include "runtime/gpu/expert_waves.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "io/stopwatch.h"
#include "runtime/operations.h"
#include "runtime/unit_stream.h"

namespace tierline {

ExpertWaves::ExpertWaves(Model& model, const Card& card, Mailbox& mailbox,
                         const PinnedRanges& pinned, const SplitRates& rates, FreedRange on_freed)
    : model_(model),
      store_(*model.store),
      card_(card),
      mailbox_(mailbox),
      pinned_(pinned),
      counters_(store_.counters()[WeightClass::kExpert]),
      rates_(rates),
      learns_cpu_rate_(rates.cpu_weight == 0),
      on_freed_(std::move(on_freed)),
      cache_(CacheIn({})) {}

std::unique_ptr<VramCache> ExpertWaves::CacheIn(Arena pool) const {
  return std::make_unique<VramCache>(std::move(pool), CountsOfExperts(model_.manifest), counters_,
                                     on_freed_);
}

absl::Status ExpertWaves::MakeCache(int64_t bytes) {
  cache_ = CacheIn({});
  TIERLINE_ASSIGN(Arena pool, card_.gpu->Allocate(bytes));
  cache_ = CacheIn(std::move(pool));
  return absl::OkStatus();
}

absl::Status ExpertWaves::Begin(const Note& note) {
  note_ = note;
  wave_ = 0;
  uploads_.clear();
  on_cpu_.clear();
  ReleaseRam();
  cache_->UnpinAll();
  mailbox_.uploads[0].Clear();
  if (cache_->bytes() == 0) {
    // The launches that follow must not find the freed cache's addresses.
    for (const Missed& miss : FindHits()) WriteEntry(miss.expert, nullptr, 0);
    TIERLINE_TRY(NextWave());
    return OverBudget("the VRAM cache was lost in a change of budget; set the budget again");
  }

  const int64_t per_wave = model_.plan.mailbox.wave_experts;
  const std::vector<uint8_t*> borrowed =
      cache_->Borrow(std::min(note.tokens * note.top_k, std::min(note.waves, 2) * per_wave),
                     model_.plan.vram.largest_expert);
  std::vector<Missed> misses = FindHits();
  TellRamOf(misses);
  Split(std::move(misses));
  for (size_t i = 0; i < uploads_.size(); ++i) {
    Missed& miss = uploads_[i];
    miss.base =
        cache_->Admit(UnitKey::Expert(note.target, miss.expert), miss.cost.bytes, note.keeps);
    if (miss.base == nullptr) miss.base = borrowed[i % (2 * per_wave)];
    WriteEntry(miss.expert, miss.base, Card::Stamp(note.target, i / per_wave));
  }
  for (const Missed& miss : on_cpu_) WriteEntry(miss.expert, nullptr, gpu::kStampOfCpu);
  return NextWave();
}

std::vector<ExpertWaves::Missed> ExpertWaves::FindHits() {
  const int number = note_.target;
  const Card::Layer& layer = card_.layer(number);
  std::vector<int32_t> ids(static_cast<int32_t*>(note_.ids),
                           static_cast<int32_t*>(note_.ids) + note_.tokens * note_.top_k);
  // The kernels report an id that is out of range.
  std::erase_if(ids, [&](int32_t id) { return id < 0 || id >= layer.experts; });
  cache_->eviction().Routed(number, ids, note_.tokens);
  std::ranges::sort(ids);

  std::vector<Missed> misses;
  int64_t free_bytes = cache_->free_bytes();
  for (auto first = ids.begin(); first != ids.end();) {
    const int expert = *first;
    const auto end = std::upper_bound(first, ids.end(), expert);
    const auto tokens = static_cast<int>(end - std::exchange(first, end));
    if (uint8_t* base = cache_->Find(UnitKey::Expert(number, expert))) {
      WriteEntry(expert, base, Card::Stamp(number, 0));
      ++counters_.vram_hits;
      continue;
    }
    const int64_t bytes = VramExpertBytes(model_.manifest, number, expert);
    free_bytes -= bytes;
    const double reuses =
        ReusesOfUpload(free_bytes >= 0, note_.keeps, cache_->eviction().RateOf(number, expert));
    misses.push_back({expert, {bytes, 3 * layer.roles.width * layer.roles.hidden, tokens, reuses}});
  }
  return misses;
}

// RAM sees only what VRAM missed, so it lets go of the experts that VRAM keeps.
void ExpertWaves::TellRamOf(std::span<const Missed> misses) {
  if (!store_.CachesLayer(note_.target)) return;
  std::vector<int32_t> ids;
  for (const Missed& miss : misses) ids.insert(ids.end(), miss.cost.tokens, miss.expert);
  model_.lookahead->Routed(note_.target, ids, note_.tokens);
}

void ExpertWaves::Split(std::vector<Missed> misses) {
  if (note_.cpu_slots == nullptr) {
    uploads_ = std::move(misses);
    return;
  }
  std::vector<Miss> costs(misses.size());
  std::ranges::transform(misses, costs.begin(), &Missed::cost);
  const std::vector<bool> uploaded = ChooseUploads(costs, rates_);
  for (size_t i = 0; i < misses.size(); ++i)
    (uploaded[i] ? uploads_ : on_cpu_).push_back(misses[i]);
}

void ExpertWaves::WriteEntry(int expert, uint8_t* base, uint32_t stamp) {
  gpu::ExpertEntry& entry = mailbox_.entries[expert];
  entry = base != nullptr ? card_.launcher.EntryOf(card_.LayOut(note_.target, expert, base), stamp)
                          : gpu::ExpertEntry{.stamp = stamp};
  mailbox_.uploads[0].AddPinned(
      reinterpret_cast<const uint8_t*>(card_.layer(note_.target).directory + expert),
      reinterpret_cast<const uint8_t*>(&entry), sizeof(entry));
}

std::span<const ExpertWaves::Missed> ExpertWaves::Wave(int64_t number) const {
  const int64_t per_wave = model_.plan.mailbox.wave_experts;
  const auto rest = std::span(uploads_).subspan(std::min(number * per_wave, std::ssize(uploads_)));
  return rest.first(std::min(per_wave, std::ssize(rest)));
}

std::vector<UnitKey> ExpertWaves::UnitsOf(std::span<const Missed> misses) const {
  std::vector<UnitKey> units;
  for (const Missed& miss : misses) units.push_back(UnitKey::Expert(note_.target, miss.expert));
  return units;
}

absl::Status ExpertWaves::NextWave() {
  const int64_t number = wave_++;
  UploadList& list = mailbox_.uploads[number % 2];
  if (number > 0) list.Clear();
  sources_[number % 2].clear();
  const std::span<const Missed> wave = Wave(number);
  if (store_.HoldsLayer(note_.target, true)) {
    for (const Missed& miss : wave) ListUpload(miss, {}, list);
    counters_.hits += std::ssize(wave);
    return absl::OkStatus();
  }

  const absl::MutexLock turn(&model_.turn);
  const std::vector<UnitKey> units = UnitsOf(wave);
  UnitStream stream(store_.cache(), store_.stream_cache(), units);
  // The drive then works on while the link and both processors do.
  if (number == 0) store_.cache().ReadAhead(UnitsOf(on_cpu_));
  store_.cache().ReadAhead(UnitsOf(Wave(number + 1)));
  while (true) {
    TIERLINE_ASSIGN(const auto batch, stream.Next(1));
    if (batch.empty()) return absl::OkStatus();
    if (ListUpload(wave[batch[0].index], batch[0].pieces, list))
      sources_[number % 2].push_back(stream.Keep(0));
  }
}

bool ExpertWaves::ListUpload(const Missed& miss, std::span<const uint8_t* const> pieces,
                             UploadList& list) {
  const ExpertMatrices to = card_.LayOut(note_.target, miss.expert, miss.base);
  const bool cached = !pieces.empty();
  bool reads_cache = false;
  for (const int id : model_.manifest.expert_layers.at(note_.target).weights) {
    const Weight& weight = model_.manifest.weights[id];
    const Matrix from =
        cached ? store_.InUnit(id, miss.expert, 0, pieces) : store_.Resident(id, miss.expert);
    for (int part = 0; part < weight.codec->part_count(); ++part) {
      const uint8_t* target = to[RoleOf(card_.layer(note_.target).roles, id)].parts[part];
      const int64_t bytes = weight.matrices[miss.expert].parts[part].bytes;
      if (reinterpret_cast<uintptr_t>(from.parts[part]) % 4 == 0 &&
          pinned_.Cover(from.parts[part], bytes)) {
        list.AddPinned(target, from.parts[part], bytes);
        reads_cache |= TravelsWithUnit(weight, model_.plan.weights[id], part);
      } else {
        list.AddStaged(target, from.parts[part], bytes);
      }
    }
  }
  ++counters_.uploads;
  counters_.upload_bytes += miss.cost.bytes;
  return reads_cache;
}

absl::Status ExpertWaves::RunOnCpu() {
  const auto share_before = [&](int64_t wave) { return std::ssize(on_cpu_) * wave / note_.waves; };
  absl::flat_hash_set<int32_t> experts;
  double work = 0;
  for (int64_t i = share_before(wave_ - 1); i < share_before(wave_); ++i) {
    experts.insert(on_cpu_[i].expert);
    work += CpuWork(on_cpu_[i].cost);
  }
  if (experts.empty()) return absl::OkStatus();
  const auto* chosen = static_cast<const int32_t*>(note_.ids);
  std::vector<int32_t> ids(note_.tokens * note_.top_k);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = experts.contains(chosen[i]) ? chosen[i] : -1;

  const int64_t stalled_before = counters_.stall_nanoseconds;
  const Stopwatch watch;
  TIERLINE_TRY(ComputeExperts(model_, {note_.target, note_.x, note_.tokens, note_.cols, ids.data(),
                                       nullptr, note_.top_k, note_.cpu_slots}));
  // An upload would have waited for the drive too.
  const double seconds =
      watch.seconds() - static_cast<double>(counters_.stall_nanoseconds - stalled_before) * 1e-9;
  if (learns_cpu_rate_ && seconds > 0) rates_.LearnCpu(work, seconds);
  counters_.cpu_runs += std::ssize(experts);
  return absl::OkStatus();
}

void ExpertWaves::ReleaseRam() {
  for (auto& pins : sources_) pins.clear();
}

void ExpertWaves::Abandon() {
  for (const UnitKey& unit : UnitsOf(uploads_)) cache_->Forget(unit);
  uploads_.clear();
  on_cpu_.clear();
}

}  // namespace tierline
