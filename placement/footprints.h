// The room that each weight takes in each tier and form. A search lays out hundreds of plans, so
// whatever needs a walk over all the experts is worked out once, here.
#pragma once

#include <map>
#include <vector>

#include "placement/expert_roles.h"
#include "placement/plan_request.h"

namespace tierline {

struct WeightFootprint {
  int64_t side_bytes = 0;  // Resident in RAM, as are the next two.
  int64_t packed_bytes = 0;
  int64_t unpacked_bytes = 0;  // 0 if it has no such form.
  int64_t band_bytes = 0;      // In a cache, as is the next. Not for experts.
  int64_t row_bytes = 0;
  int64_t vram_bytes = 0;
  bool fits_gpu = false;
  std::array<int, 2> kernels{};  // Packed and unpacked, in Footprints::kernel_names.
};

// Units in the RAM cache.
struct ExpertUnits {
  int64_t bytes = 0;
  int64_t largest = 0;
  int64_t smallest = INT64_MAX;
  int reads = 0;
};

struct LayerFootprint {
  const ExpertUnits& units(bool side_data_resident) const {
    return side_data_resident ? lean : whole;
  }

  ExpertUnits whole;
  ExpertUnits lean;
  int64_t vram_bytes = 0;
  int64_t largest_in_vram = 0;
  bool fits_gpu = false;
  std::optional<ExpertRoles> roles;  // Unless a host runs it.
};

// A host such as llama.cpp has a GPU kernel for every stock type, and takes the weights by lease.
enum class GpuKernels : uint8_t { kOwn, kHosts };

struct Footprints {
  // The manifest must outlive the result.
  Footprints(const Manifest& model, Arithmetic arithmetic, GpuKernels kernels = GpuKernels::kOwn);

  const Manifest& manifest;
  std::vector<WeightFootprint> weights;
  std::map<int, LayerFootprint> layers;
  std::vector<std::string> kernel_names;
  PerClass<ClassTotals> totals;
  int64_t file_bytes = 0;
  int64_t manifest_bytes = 0;
};

}  // namespace tierline
