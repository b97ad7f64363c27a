#include "runtime/weight_store.h"

#include <algorithm>

#include "runtime/own_threads.h"
#include "runtime/unit_stream.h"

namespace tierline {

absl::StatusOr<std::unique_ptr<WeightStore>> WeightStore::Load(const Manifest& manifest,
                                                               const Plan& plan,
                                                               std::unique_ptr<Reader> reader,
                                                               Device& device) {
  std::array<Arena, 4> pools;
  TIERLINE_ASSIGN(pools[0], device.Allocate(plan.cache_bytes));
  TIERLINE_ASSIGN(pools[1], device.Allocate(plan.stream_bytes));
  TIERLINE_ASSIGN(pools[2], device.Allocate(plan.row_cache_bytes));
  TIERLINE_ASSIGN(pools[3], device.Allocate(plan.table_cache.arena_bytes()));
  // Page faults would make the first prompt up to three times slower.
  if (plan.CachesExperts(manifest)) pools[0].Touch(plan.request.threads);
  std::unique_ptr<WeightStore> store(
      new WeightStore(manifest, plan, std::move(reader), std::move(pools)));
  TIERLINE_TRY(store->ReadResident(device));
  TIERLINE_TRY(store->UnpackResident(device));
  return store;
}

WeightStore::WeightStore(const Manifest& model, const Plan& placement,
                         std::unique_ptr<Reader> reader, std::array<Arena, 4> pools)
    : manifest(model),
      plan(placement),
      timeline_(plan.request.timeline_events),
      queue_(manifest.files, std::move(reader), &timeline_),
      unpacked_codes_(manifest.weights.size()),
      eviction_(new ForecastEviction(CountsOfExperts(manifest), ForecastEviction::kLongWindow)),
      cache_({manifest, plan, queue_, counters_, timeline_}, std::move(pools[0]),
             std::unique_ptr<EvictionPolicy>(eviction_)),
      stream_cache_({manifest, plan, queue_, counters_, timeline_}, std::move(pools[1])),
      row_cache_({manifest, plan, queue_, counters_, timeline_}, std::move(pools[2])),
      table_cache_(cache_.context(), std::move(pools[3])) {}

absl::Status WeightStore::ReadResident(Device& device) {
  std::vector<Extent> extents;
  for (size_t id = 0; id < manifest.weights.size(); ++id) {
    std::ranges::copy(
        ResidentExtents(manifest.weights[id], plan.weights[id], plan.request.arithmetic),
        std::back_inserter(extents));
  }
  extents = MergeExtents(std::move(extents));
  int64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.paged_bytes();
  TIERLINE_ASSIGN(resident_, device.Allocate(bytes));

  ReadGroup reads;
  std::vector<ReadRequest> requests;
  uint8_t* pages = resident_.data();
  for (const Extent& extent : extents) {
    requests.push_back({extent, pages, &reads});
    runs_.push_back({extent, pages + extent.lead()});
    pages += extent.paged_bytes();
  }
  queue_.Submit(requests, Priority::kDemand);
  queue_.WaitUntil([&] { return reads.done(); });
  return reads.status();
}

absl::Status WeightStore::UnpackResident(Device& device) {
  const auto each_matrix = [&](auto visit) {
    for (int id = 0; id < std::ssize(manifest.weights); ++id) {
      for (int index = 0; plan.weights[id].unpacked && index < manifest.weights[id].count();
           ++index) {
        visit(id, UnpackedBytes(manifest.weights[id], index, plan.request.arithmetic));
      }
    }
  };
  int64_t total = 0;
  each_matrix([&](int, int64_t bytes) { total += bytes; });
  TIERLINE_ASSIGN(unpacked_, device.Allocate(total));
  uint8_t* next = unpacked_.data();
  each_matrix([&](int id, int64_t bytes) {
    unpacked_codes_[id].push_back(bytes > 0 ? std::exchange(next, next + bytes) : nullptr);
    unpacked_bytes_[manifest.weights[id].kind()] += bytes;
  });

  std::vector<UnitKey> units;
  for (int id = 0; id < std::ssize(manifest.weights); ++id) {
    const Weight& weight = manifest.weights[id];
    if (plan.weights[id].unpacked && weight.kind() != WeightClass::kExpert)
      AppendBands(weight, id, 0, units);
  }
  for (const auto& [number, layer] : manifest.expert_layers) {
    if (!HoldsLayer(number, false) || HoldsLayer(number, true)) continue;
    for (int expert = 0; expert < layer.count; ++expert)
      units.push_back(UnitKey::Expert(number, expert));
  }
  UnitStream stream(stream_cache_, stream_cache_, units);
  while (true) {
    const int threads = plan.request.threads;
    TIERLINE_ASSIGN(const auto batch, stream.Next(size_t{8} * threads));
    if (batch.empty()) return absl::OkStatus();
    std::atomic<size_t> claimed = 0;
    OnOwnThreads(std::min<int64_t>(threads, std::ssize(batch)),
                 [&, all = std::span(batch)](int64_t) {
                   for (size_t i = claimed++; i < all.size(); i = claimed++) {
                     ReadyUnit ready = all[i];
                     ForEachMatrix(units[ready.index], manifest,
                                   [&](int id, int index, int64_t begin, int64_t end) {
                                     Unpack(InUnit(id, index, begin, ready.pieces), id, index, end);
                                   });
                   }
                 });
  }
}

void WeightStore::Unpack(const Matrix& packed, int weight, int index, int64_t end) {
  const int64_t begin = packed.first_row;
  if (unpacked_codes_[weight].empty() || unpacked_codes_[weight][index] == nullptr) return;
  const CpuKernel& kernel = *ChooseKernel(packed, plan.request.arithmetic);
  const int64_t before = kernel.unpacked_bytes({begin, packed.shape.cols, packed.shape.rate});
  kernel.unpack(packed, begin, end, unpacked_codes_[weight][index] + before);
}

const uint8_t* WeightStore::Address(const Extent& extent) const {
  const auto place = [](const Extent& of) { return std::pair(of.file, of.offset); };
  const Run& run = std::ranges::upper_bound(runs_, place(extent), {},
                                            [&](const Run& r) { return place(r.extent); })[-1];
  return run.data + (extent.offset - run.extent.offset);
}

Matrix WeightStore::Resident(int weight, int index) const {
  const Weight& whole = manifest.weights[weight];
  const WeightPlan& placement = plan.weights[weight];
  Matrix matrix = whole.Describe(index);
  if (placement.unpacked) matrix.parts[0] = unpacked_codes_[weight][index];
  matrix.unpacked = matrix.parts[0] != nullptr;
  for (int part = matrix.unpacked ? 1 : 0; part < whole.codec->part_count(); ++part) {
    if (placement.resident_rows > 0 || !TravelsWithUnit(whole, placement, part)) {
      matrix.parts[part] = Address(whole.matrices[index].parts[part]);
    }
  }
  return matrix;
}

Matrix WeightStore::InUnit(int weight, int index, int64_t first_row,
                           std::span<const uint8_t* const>& pieces) const {
  Matrix matrix = Resident(weight, index);
  matrix.first_row = first_row;
  matrix.unpacked = false;
  for (int part = 0; part < matrix.codec->part_count(); ++part) {
    if (!TravelsWithUnit(manifest.weights[weight], plan.weights[weight], part)) continue;
    matrix.parts[part] = pieces.front();
    pieces = pieces.subspan(1);
  }
  return matrix;
}

void WeightStore::ResetCounters() {
  for (ClassCounters& counters : counters_) std::construct_at(&counters);
}

bool WeightStore::CachesLayer(int layer) const {
  return plan.Caches(manifest.expert_layers.at(layer));
}

bool WeightStore::HoldsPacked(int weight, int64_t row_end) const {
  return row_end <= plan.weights[weight].resident_rows && !plan.weights[weight].unpacked;
}

bool WeightStore::HoldsLayer(int layer, bool packed) const {
  return std::ranges::all_of(manifest.expert_layers.at(layer).weights, [&](int id) {
    return packed ? HoldsPacked(id, 1) : plan.weights[id].resident_rows > 0;
  });
}

}  // namespace tierline
