#include "placement/footprints.h"

#include <algorithm>

#include "kernels/gpu/arguments.h"
#include "placement/hardware.h"
#include "placement/units.h"

namespace tierline {
namespace {

bool FitsGpu(const Weight& weight) {
  // The kernels count rows and columns in 32 bits.
  if (!weight.codec->on_gpu || weight.rows >= int64_t{1} << 30 || weight.cols > 1 << 24)
    return false;
  return weight.codec->rotation != nullptr
             ? std::max(weight.rows, weight.cols) <= gpu::kMostRotatedFloats
             : weight.input_rotation.block <= gpu::kMostRotatedFloats / 2;
}

bool LayerFitsGpu(const Manifest& manifest, int number, const std::optional<ExpertRoles>& roles) {
  return roles && std::ranges::all_of(manifest.expert_layers.at(number).weights, [&](int id) {
           // A block then holds all of gate's and up's outputs.
           const bool whole = manifest.weights[id].codec->rotation != nullptr;
           return FitsGpu(manifest.weights[id]) &&
                  (!whole || (roles->hidden % gpu::kGroupCols == 0 &&
                              2 * roles->hidden <= gpu::kMostRotatedFloats));
         });
}

void AddUnit(const UnitExtents& extents, ExpertUnits& units) {
  const int64_t bytes = UnitBytes(extents);
  units = {units.bytes + bytes, std::max(units.largest, bytes), std::min(units.smallest, bytes),
           static_cast<int>(extents.size())};
}

}  // namespace

Footprints::Footprints(const Manifest& model, Arithmetic arithmetic, GpuKernels kernels)
    : manifest(model), totals(model.Totals()), manifest_bytes(model.FootprintBytes()) {
  const Plan lean{.weights = std::vector<WeightPlan>(model.weights.size())};
  const Plan whole{.weights = std::vector(model.weights.size(), WeightPlan{0, false})};
  const auto index_of = [&](const std::string& name) {
    const auto index = std::ranges::find(kernel_names, name) - kernel_names.begin();
    if (index == std::ssize(kernel_names)) kernel_names.push_back(name);
    return static_cast<int>(index);
  };
  for (int id = 0; id < std::ssize(model.weights); ++id) {
    const Weight& weight = model.weights[id];
    file_bytes += weight.file_bytes;
    WeightFootprint& own = weights.emplace_back();
    own.side_bytes = ResidentBytes(weight, {}, arithmetic);
    own.packed_bytes = ResidentBytes(weight, {weight.rows}, arithmetic);
    for (int index = 0; index < weight.count(); ++index) {
      own.unpacked_bytes += UnpackedBytes(weight, index, arithmetic);
      own.vram_bytes += VramMatrixBytes(weight, index);
    }
    const bool unpacks = own.unpacked_bytes > 0;
    if (unpacks) own.unpacked_bytes += ResidentBytes(weight, {weight.rows, true, true}, arithmetic);
    own.fits_gpu = kernels == GpuKernels::kHosts || FitsGpu(weight);
    const bool exact = weight.codec->decode_row != nullptr &&
                       ChooseKernel(weight.Describe(0), arithmetic) == nullptr;
    for (const int form : {0, 1})
      own.kernels[form] =
          index_of(exact ? kExactKernel : KernelName(*weight.codec, unpacks, form == 1));
    if (weight.kind() == WeightClass::kExpert) continue;
    own.band_bytes = UnitBytes(ExtentsOf(UnitKey::Rows(id, 0, BandRows(weight)), model, lean));
    own.row_bytes = UnitBytes(ExtentsOf(UnitKey::Rows(id, 0, weight.codec->row_step), model, lean));
  }
  for (const auto& [number, experts] : model.expert_layers) {
    LayerFootprint& layer = layers[number];
    if (const auto roles = ExpertRoles::Of(model, number);
        roles.ok() && kernels == GpuKernels::kOwn)
      layer.roles = *roles;
    layer.fits_gpu = kernels == GpuKernels::kHosts || LayerFitsGpu(model, number, layer.roles);
    for (int expert = 0; expert < experts.count; ++expert) {
      AddUnit(ExtentsOf(UnitKey::Expert(number, expert), model, whole), layer.whole);
      AddUnit(ExtentsOf(UnitKey::Expert(number, expert), model, lean), layer.lean);
      const int64_t in_vram = VramExpertBytes(model, number, expert);
      layer.vram_bytes += in_vram;
      layer.largest_in_vram = std::max(layer.largest_in_vram, in_vram);
    }
  }
}

}  // namespace tierline
