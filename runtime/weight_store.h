// The memory behind a plan: resident weights, and the caches that the others pass through.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "placement/plan.h"
#include "policies/forecast_eviction.h"
#include "runtime/table_cache.h"
#include "runtime/unit_cache.h"

namespace tierline {

// Thread-safe once loaded.
class WeightStore {
 public:
  // Reads the resident weights. The manifest and the plan must outlive the store.
  static absl::StatusOr<std::unique_ptr<WeightStore>> Load(const Manifest& manifest,
                                                           const Plan& plan,
                                                           std::unique_ptr<Reader> reader,
                                                           Device& device);
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;
  ~WeightStore() { queue_.CancelAll(); }

  // Matrix `index` of a weight, with its resident parts. The others are null.
  Matrix Resident(int weight, int index) const;
  // The same with its rows from `first_row` in a cached unit. Consumes its share of `pieces`.
  Matrix InUnit(int weight, int index, int64_t first_row,
                std::span<const uint8_t* const>& pieces) const;

  // Whether the file's own bytes of rows below `row_end` are resident, and not only unpacked ones.
  bool HoldsPacked(int weight, int64_t row_end) const;
  bool HoldsLayer(int layer, bool packed) const;
  // Whether operations take a layer's experts from cache().
  bool CachesLayer(int layer) const;

  UnitCache& cache() { return cache_; }
  UnitCache& stream_cache() { return stream_cache_; }
  UnitCache& row_cache() { return row_cache_; }
  TableCache& table_cache() { return table_cache_; }
  ForecastEviction& eviction() { return *eviction_; }  // Of cache(), and only under its WithLedger.
  Timeline& timeline() { return timeline_; }
  ReadQueue& queue() { return queue_; }
  Counters& counters() { return counters_; }
  void ResetCounters();
  // Where packed experts lie, except in transit.
  std::array<Arena, 2> ExpertPools() const { return {cache_.arena(), resident_}; }
  const PerClass<int64_t>& unpacked_bytes() const { return unpacked_bytes_; }

  const Manifest& manifest;
  const Plan& plan;

 private:
  struct Run {
    Extent extent;
    const uint8_t* data;
  };

  WeightStore(const Manifest& model, const Plan& placement, std::unique_ptr<Reader> reader,
              std::array<Arena, 4> pools);
  absl::Status ReadResident(Device& device);
  absl::Status UnpackResident(Device& device);
  void Unpack(const Matrix& packed, int weight, int index, int64_t end);
  const uint8_t* Address(const Extent& extent) const;

  Counters counters_;
  Timeline timeline_;
  ReadQueue queue_;
  Arena resident_;
  Arena unpacked_;
  std::vector<Run> runs_;                              // Of resident_, in file order.
  std::vector<std::vector<uint8_t*>> unpacked_codes_;  // By weight and matrix; null if packed.
  PerClass<int64_t> unpacked_bytes_{};
  ForecastEviction* eviction_;
  UnitCache cache_;
  UnitCache stream_cache_;
  UnitCache row_cache_;
  TableCache table_cache_;
};

}  // namespace tierline
