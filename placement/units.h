// How weights are cut into the units that move between tiers, and how much room each takes.
#pragma once

#include <absl/container/inlined_vector.h>

#include <vector>

#include "io/manifest.h"
#include "placement/plan.h"
#include "policies/eviction.h"

namespace tierline {

// Rows that are streamed together: about 1 MiB, and a whole number of tiles.
int64_t BandRows(const Weight& weight);

// The bands of weight `id` from `first_row` on.
void AppendBands(const Weight& weight, int id, int64_t first_row, std::vector<UnitKey>& bands);

std::map<int, int> CountsOfExperts(const Manifest& manifest);

// In the order of their first mention.
std::vector<UnitKey> DistinctExperts(int layer, std::span<const int32_t> experts);

// Calls visit(weight id, matrix index, first row, end row) for each matrix that a unit has rows of.
template <class Visit>
void ForEachMatrix(const UnitKey& unit, const Manifest& manifest, Visit visit) {
  if (!unit.is_expert()) return visit(unit.weight, 0, unit.begin, unit.end);
  for (const int id : manifest.expert_layers.at(unit.layer).weights) {
    visit(id, static_cast<int>(unit.begin), int64_t{0}, manifest.weights[id].rows);
  }
}

// Whether the unit that holds a matrix's rows brings this part along.
inline bool TravelsWithUnit(const Weight& weight, const WeightPlan& plan, int part) {
  return !weight.IsSideData(part) || !plan.side_data_resident;
}

// The reads of a unit: weight by weight, and part by part.
using UnitExtents = absl::InlinedVector<Extent, 4>;
UnitExtents ExtentsOf(const UnitKey& unit, const Manifest& manifest, const Plan& plan);

// Room for the extents' pages, one after another, wherever they start in their first page. So
// units of equal size get equal ranges.
int64_t UnitBytes(const UnitExtents& extents);

// The extents of a weight that stay in memory as the file has them.
std::vector<Extent> ResidentExtents(const Weight& weight, const WeightPlan& plan,
                                    Arithmetic arithmetic);
int64_t ResidentBytes(const Weight& weight, const WeightPlan& plan, Arithmetic arithmetic);
// Sorts extents, and joins those that touch the same page.
std::vector<Extent> MergeExtents(std::vector<Extent> extents);

// The size of a matrix's codes in unpacked form, or 0 if its kernel has none.
int64_t UnpackedBytes(const Weight& weight, int index, Arithmetic arithmetic);
// Whether this matrix's codes are held unpacked, and not as the file has them.
inline bool IsUnpacked(const Weight& weight, int index, const WeightPlan& plan,
                       Arithmetic arithmetic) {
  return plan.unpacked && UnpackedBytes(weight, index, arithmetic) > 0;
}

}  // namespace tierline
