#include "placement/units.h"

#include <algorithm>

#include "io/sizes.h"

namespace tierline {

int64_t BandRows(const Weight& weight) {
  constexpr int64_t kStep = 16;
  const int64_t row_bytes = CeilDiv(weight.file_bytes, weight.rows * weight.count());
  const int64_t rows = std::max<int64_t>(kMiB / row_bytes, 1);
  return std::min(weight.rows, RoundUp(rows, rows < kStep ? weight.codec->row_step : kStep));
}

void AppendBands(const Weight& weight, int id, int64_t first_row, std::vector<UnitKey>& bands) {
  const int64_t band = BandRows(weight);
  for (int64_t row = first_row; row < weight.rows; row += band) {
    bands.push_back(UnitKey::Rows(id, row, std::min(row + band, weight.rows)));
  }
}

std::map<int, int> CountsOfExperts(const Manifest& manifest) {
  std::map<int, int> counts;
  for (const auto& [number, layer] : manifest.expert_layers) counts[number] = layer.count;
  return counts;
}

std::vector<UnitKey> DistinctExperts(int layer, std::span<const int32_t> experts) {
  std::vector<bool> seen(experts.empty() ? 0 : std::ranges::max(experts) + 1);
  std::vector<UnitKey> units;
  for (const int32_t expert : experts) {
    if (!seen[expert]) units.push_back(UnitKey::Expert(layer, expert));
    seen[expert] = true;
  }
  return units;
}

UnitExtents ExtentsOf(const UnitKey& unit, const Manifest& manifest, const Plan& plan) {
  UnitExtents extents;
  ForEachMatrix(unit, manifest, [&](int id, int index, int64_t begin, int64_t end) {
    const Weight& weight = manifest.weights[id];
    for (int part = 0; part < weight.codec->part_count(); ++part) {
      if (TravelsWithUnit(weight, plan.weights[id], part))
        extents.push_back(weight.RowExtent(index, part, begin, end));
    }
  });
  return extents;
}

int64_t UnitBytes(const UnitExtents& extents) {
  int64_t bytes = 0;
  for (const Extent& extent : extents) bytes += RoundUp(extent.bytes - 1, kPageBytes) + kPageBytes;
  // An expert that is all side data still needs a place.
  return std::max(bytes, kPageBytes);
}

std::vector<Extent> ResidentExtents(const Weight& weight, const WeightPlan& plan,
                                    Arithmetic arithmetic) {
  std::vector<Extent> extents;
  for (int part = 0; part < weight.codec->part_count(); ++part) {
    const int64_t rows = TravelsWithUnit(weight, plan, part) ? plan.resident_rows : weight.rows;
    for (int index = 0; rows > 0 && index < weight.count(); ++index) {
      if (part == 0 && IsUnpacked(weight, index, plan, arithmetic)) continue;
      extents.push_back(weight.RowExtent(index, part, 0, rows));
    }
  }
  return MergeExtents(std::move(extents));
}

int64_t ResidentBytes(const Weight& weight, const WeightPlan& plan, Arithmetic arithmetic) {
  int64_t bytes = 0;
  for (const Extent& extent : ResidentExtents(weight, plan, arithmetic))
    bytes += extent.paged_bytes();
  return bytes;
}

std::vector<Extent> MergeExtents(std::vector<Extent> extents) {
  std::ranges::sort(extents, {},
                    [](const Extent& extent) { return std::pair(extent.file, extent.offset); });
  std::vector<Extent> merged;
  for (const Extent& extent : extents) {
    if (merged.empty() || merged.back().file != extent.file ||
        extent.offset > RoundUp(merged.back().end(), kPageBytes)) {
      merged.push_back(extent);
    } else {
      merged.back().bytes = std::max(merged.back().end(), extent.end()) - merged.back().offset;
    }
  }
  return merged;
}

int64_t UnpackedBytes(const Weight& weight, int index, Arithmetic arithmetic) {
  const Matrix matrix = weight.Describe(index);
  const CpuKernel* kernel = ChooseKernel(matrix, arithmetic);
  return kernel != nullptr && kernel->unpack != nullptr
             ? RoundUp(kernel->unpacked_bytes(matrix.shape), 64)
             : 0;
}

}  // namespace tierline
