#include "tools/command/serve_plan.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "io/sizes.h"
#include "tools/command/stand_in.h"
#include "tools/llama/contract.h"

namespace tierline {
namespace {

constexpr int64_t kLeastMicroBatch = 32;
// A longer micro-batch reads each expert less often, but its buffers come out of the cache.
constexpr int64_t kBufferShare = 12;

bool IsHeld(const Manifest& manifest, WeightClass kind) {
  return std::ranges::count(llama::kHeldClasses, ClassName(kind)) > 0 ||
         (kind == WeightClass::kEmbedding && manifest.tied_head);
}

// Pins the classes that the host's kernels read, and counts what the host has a copy of.
absl::Status PlaceHeld(const Manifest& manifest, PlanRequest& request, ServePlan& plan) {
  const bool has_own_types = HasOwnTypes(manifest);
  PerClass<bool> pretended{};
  for (const Weight& weight : manifest.weights) {
    const bool own = IsPretended(weight, has_own_types);
    pretended[weight.kind()] |= own;
    const bool is_bias =
        weight.kind() == WeightClass::kExpert && weight.place.role == ExpertRole::kOther;
    // The driver hands out VRAM in pages of 2 MiB, and shares one among small tensors.
    if (is_bias || (plan.on_gpu && !own && IsHeld(manifest, weight.kind())))
      plan.host_weight_bytes += plan.on_gpu && weight.file_bytes > kMiB
                                    ? RoundUp(weight.file_bytes, 2 * kMiB)
                                    : weight.file_bytes;
    if (is_bias && plan.on_gpu) request.host_bytes += weight.file_bytes;
  }
  for (const WeightClass kind : kAllClasses) {
    if (!IsHeld(manifest, kind) || (plan.on_gpu && pretended[kind])) continue;
    if (request.pinned[kind] && request.pinned[kind] != (plan.on_gpu ? Tier::kVram : Tier::kRam))
      return BadArgument("%s cannot be pinned there: the host reads it beside its compute",
                         ClassName(kind));
    request.pinned[kind] = plan.on_gpu ? Tier::kNvme : Tier::kRam;
  }
  return absl::OkStatus();
}

// A layer's experts for one token must fit, for each kind of layer.
int64_t LeastSlotBytes(const Footprints& footprints) {
  std::set<int64_t> sizes;
  for (const auto& [number, layer] : footprints.layers) sizes.insert(layer.largest_in_vram);
  return std::reduce(sizes.begin(), sizes.end()) * footprints.manifest.experts_used;
}

absl::StatusOr<ServePlan> Tiered(const Scenario& scenario, ServePlan plan) {
  const Manifest& manifest = scenario.model.manifest;
  PlanRequest request = scenario.setting.request;
  request.host_bytes += plan.memory.always_in_ram();
  TIERLINE_TRY(PlaceHeld(manifest, request, plan));
  (plan.on_gpu ? request.host_vram_bytes : request.host_bytes) +=
      plan.memory.beside_compute() + plan.host_weight_bytes;
  // The host stages its inputs in RAM.
  if (plan.on_gpu) request.host_bytes += plan.memory.buffer_bytes / 2;
  if (plan.on_gpu && !HasOwnTypes(manifest)) {
    const int64_t spare = LeastSlotBytes(scenario.planner->footprints());
    plan.slot_bytes = request.vram_bytes[0] - request.host_vram_bytes - spare;
    if (plan.slot_bytes < 0) {
      return OverBudget(
          "a VRAM budget of %s cannot run this model; the smallest that can is about %d MiB",
          FormatSize(request.vram_bytes[0]), CeilDiv(request.host_vram_bytes + spare, kMiB));
    }
    request.vram_bytes.clear();
    request.host_vram_bytes = 0;
    request.host_bytes += 32 * kMiB;  // The slots' bookkeeping.
  }
  TIERLINE_ASSIGN(plan.tiered, scenario.planner->Best(request, {.prompt = plan.host.micro_batch},
                                                      scenario.setting.hardware));
  return plan;
}

// Repacking copies the weights, and their mapping stays.
bool FitsTheHost(const Scenario& scenario, ServePlan& plan) {
  const Footprints& footprints = scenario.planner->footprints();
  const PlanRequest& request = scenario.setting.request;
  const int64_t ram = request.ram_bytes - request.host_bytes - plan.memory.always_in_ram();
  plan.host_weight_bytes = footprints.file_bytes;
  plan.may_repack = 2 * footprints.file_bytes + plan.memory.beside_compute() <= ram;
  if (!plan.on_gpu) return footprints.file_bytes + plan.memory.beside_compute() <= ram;
  return footprints.file_bytes <= ram &&
         footprints.file_bytes - footprints.totals[WeightClass::kTable].bytes +
                 plan.memory.beside_compute() + request.host_vram_bytes <=
             request.vram_bytes[0];
}

}  // namespace

absl::StatusOr<ServePlan> ServePlan::Make(const Scenario& scenario, HostSettings host,
                                          bool fixed_micro_batch, bool may_leave_to_host) {
  const PlanRequest& request = scenario.setting.request;
  const auto with = [&](int64_t micro_batch) {
    host.micro_batch = micro_batch;
    return ServePlan{.host = host,
                     .memory = HostMemory::Of(scenario.model.manifest, host),
                     .on_gpu = !request.vram_bytes.empty()};
  };
  const int64_t longest = host.micro_batch;
  if (ServePlan alone =
          with(fixed_micro_batch ? longest : std::min(longest, HostSettings().micro_batch));
      may_leave_to_host && FitsTheHost(scenario, alone))
    return alone;
  const int64_t budget = request.vram_bytes.empty() ? request.ram_bytes : request.vram_bytes[0];
  for (int64_t micro_batch = longest;; micro_batch /= 2) {
    const ServePlan plan = with(micro_batch);
    const bool is_last = fixed_micro_batch || micro_batch <= kLeastMicroBatch;
    if (!is_last && plan.memory.buffer_bytes > budget / kBufferShare) continue;
    auto tiered = Tiered(scenario, plan);
    if (is_last || !absl::IsResourceExhausted(tiered.status())) return tiered;
  }
}

}  // namespace tierline
