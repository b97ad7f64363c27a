#include "runtime/lease.h"

#include <algorithm>

#include "runtime/unit_stream.h"

namespace tierline {
namespace {

bool IsLoaded(const Pin& pin) { return pin->reads.done(); }

}  // namespace

absl::StatusOr<Lease> Lease::OfExperts(const std::shared_ptr<Model>& model, int layer,
                                       std::span<const int32_t> experts, absl::Duration timeout) {
  TIERLINE_TRY(model->Layer(layer, experts).status());
  const bool resident = model->store->HoldsLayer(layer, true);
  const int64_t tokens = model->TokensOf(experts);
  if (tokens > 0) model->routing_log->Add(layer, experts, tokens);
  if (tokens > 0 && !resident) model->lookahead->Routed(layer, experts, tokens);
  auto lease = Of(model, DistinctExperts(layer, experts), resident, timeout);
  if (lease.ok() && !resident) model->lookahead->GuessNext();
  return lease;
}

absl::StatusOr<Lease> Lease::Again(const std::shared_ptr<Model>& model, int layer,
                                   std::span<const int32_t> experts, absl::Duration timeout) {
  TIERLINE_TRY(model->Layer(layer, experts).status());
  return Of(model, DistinctExperts(layer, experts), model->store->HoldsLayer(layer, true), timeout);
}

absl::StatusOr<Lease> Lease::OfRows(std::shared_ptr<Model> model, int weight, int64_t first_row,
                                    int64_t rows, absl::Duration timeout) {
  TIERLINE_ASSIGN(const Weight* whole, model->SingleMatrix(weight));
  const int64_t step = whole->codec->row_step;
  if (first_row < 0 || rows < 1 || rows > whole->rows - first_row || first_row % step != 0 ||
      rows % step != 0) {
    return BadArgument("cannot lease %d rows from row %d: '%s' has %d, in steps of %d", rows,
                       first_row, Printable(whole->name), whole->rows, step);
  }
  const UnitKey unit = UnitKey::Rows(weight, first_row, first_row + rows);
  const bool resident = model->store->HoldsPacked(weight, unit.end);
  return Of(std::move(model), {&unit, 1}, resident, timeout);
}

absl::StatusOr<Lease> Lease::Of(std::shared_ptr<Model> model, std::span<const UnitKey> units,
                                bool resident, absl::Duration timeout) {
  Lease lease;
  lease.model_ = std::move(model);
  UnitCache& cache = lease.model_->store->cache();
  if (units.empty()) return lease;
  const auto& layers = lease.model_->manifest.expert_layers;
  lease.views_.reserve(units.size() *
                       (units[0].is_expert() ? layers.at(units[0].layer).weights.size() : 1));
  if (!resident) {
    TIERLINE_ASSIGN(lease.pins_, cache.PinAll(units, timeout));
    std::ranges::stable_partition(lease.pins_, IsLoaded);
    return lease;
  }
  for (const UnitKey& unit : units) {
    lease.AddViews(unit, nullptr);
    ++cache.CountersOf(unit).hits;
  }
  return lease;
}

std::span<const Pin> Lease::Upcoming() const {
  // Reads start in order, so a later one cannot be running yet.
  return std::span(pins_).subspan(viewed_,
                                  std::min<size_t>(pins_.size() - viewed_, kMaxReadsInFlight));
}

absl::StatusOr<const tierline_view*> Lease::Next() {
  if (given_ == views_.size() && viewed_ < pins_.size()) {
    WaitForAny(model_->store->cache(), Upcoming());
    const auto next = pins_.begin() + static_cast<int64_t>(viewed_);
    const auto done = std::find_if(next, pins_.end(), IsLoaded);
    TIERLINE_TRY((*done)->reads.status());
    AddViews((*done)->key, done->get());
    std::rotate(next, done, done + 1);
    ++viewed_;
  }
  return given_ < views_.size() ? &views_[given_++] : nullptr;
}

bool Lease::IsReady() const {
  if (given_ < views_.size() || viewed_ == pins_.size()) return true;
  model_->store->queue().Poll();
  return std::ranges::any_of(Upcoming(), IsLoaded);
}

void Lease::AddViews(const UnitKey& unit, const CachedUnit* cached) {
  const WeightStore& store = *model_->store;
  std::span<const uint8_t* const> pieces;
  if (cached != nullptr) pieces = cached->pieces;
  ForEachMatrix(unit, store.manifest, [&](int id, int index, int64_t begin, int64_t end) {
    const Weight& weight = store.manifest.weights[id];
    const Matrix matrix =
        cached != nullptr ? store.InUnit(id, index, begin, pieces) : store.Resident(id, index);
    tierline_view view{id,
                       unit.is_expert() ? index : -1,
                       begin,
                       end - begin,
                       TIERLINE_RAM,
                       matrix.shape.rate,
                       weight.codec->part_count()};
    for (int part = 0; part < view.parts; ++part) {
      view.data[part] =
          weight.codec->IsByRow(part) ? RowData(matrix, part, begin) : matrix.parts[part];
      view.bytes[part] = weight.RowExtent(index, part, begin, end).bytes;
    }
    views_.push_back(view);
  });
}

}  // namespace tierline
