// Weights held in memory, as the file has them, for a host's own kernels.
#pragma once

#include <absl/time/time.h>

#include <memory>
#include <span>
#include <vector>

#include "runtime/model.h"
#include "tierline/tierline.h"

namespace tierline {

class Lease {
 public:
  static absl::StatusOr<Lease> OfExperts(const std::shared_ptr<Model>& model, int layer,
                                         std::span<const int32_t> experts, absl::Duration timeout);
  // The same, without taking the experts for a layer's routing.
  static absl::StatusOr<Lease> Again(const std::shared_ptr<Model>& model, int layer,
                                     std::span<const int32_t> experts, absl::Duration timeout);
  static absl::StatusOr<Lease> OfRows(std::shared_ptr<Model> model, int weight, int64_t first_row,
                                      int64_t rows, absl::Duration timeout);

  // Null after the last.
  absl::StatusOr<const tierline_view*> Next();
  bool IsReady() const;

 private:
  static absl::StatusOr<Lease> Of(std::shared_ptr<Model> model, std::span<const UnitKey> units,
                                  bool resident, absl::Duration timeout);
  std::span<const Pin> Upcoming() const;
  // `cached` is null for a resident unit.
  void AddViews(const UnitKey& unit, const CachedUnit* cached);

  std::shared_ptr<Model> model_;  // First, so that it outlives the pins.
  std::vector<Pin> pins_;
  size_t viewed_ = 0;                 // The first so many pins have their views.
  std::vector<tierline_view> views_;  // Has room for all, because the host keeps their addresses.
  size_t given_ = 0;
};

}  // namespace tierline
