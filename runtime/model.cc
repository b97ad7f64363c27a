#include "runtime/model.h"

#include "io/fingerprint.h"
#include "placement/catalogue.h"
#include "placement/planner.h"
#include "runtime/gpu/gpu_tier.h"
#include "runtime/gpu/open_gpus.h"
#include "runtime/kv/tier.h"

namespace tierline {
namespace {

Hardware HardwareOf(const std::filesystem::path& path, const Options& options,
                    const Machine& machine, const OpenedGpus& opened) {
  Hardware hardware = options.machine ? options.machine->For(path) : UnmeasuredHardware(machine);
  if (!opened.gpus.empty() && hardware.gpu.vram_bytes == 0)
    hardware.gpu = GpuLike(opened.gpus[0]->facts().name, opened.gpus[0]->facts().total_bytes);
  return hardware;
}

absl::StatusOr<Plan> PlanFor(const Manifest& manifest, PlanRequest request, const Options& options,
                             const Hardware& hardware) {
  if (!options.plan) {
    TIERLINE_ASSIGN(
        Outlook outlook,
        Planner(manifest, request.arithmetic).Best(request, {.prompt = options.prompt}, hardware));
    return std::move(outlook.plan);
  }
  if (options.plan->model_layout != LayoutFingerprint(manifest)) {
    return BadArgument("the plan is for another model, '%s'; plan again with this one",
                       Printable(options.plan->model_name));
  }
  request.choices = options.plan->choices;
  return Plan::Make(Footprints(manifest, request.arithmetic), request);
}

}  // namespace

Model::Model() = default;
Model::~Model() = default;

absl::StatusOr<std::unique_ptr<Model>> Model::Open(const std::filesystem::path& path,
                                                   const Options& options, Seams seams) {
  auto model = std::make_unique<Model>();
  TIERLINE_ASSIGN(model->manifest, Manifest::Open(path, options.table_path));
  TIERLINE_TRY(model->manifest.Restrict(options.subset));
  for (const auto& [number, layer] : model->manifest.expert_layers)
    model->roles.emplace(number, ExpertRoles::Of(model->manifest, number));

  const Topology topology;
  const Machine machine = Machine::Detect(topology);
  PlanRequest request = options.RequestFor(machine);
  auto executor = options.host_threads ? MakeHostExecutor(*options.host_threads)
                                       : MakeTbbExecutor(request.threads, topology);
  request.threads = executor->threads();
  TIERLINE_ASSIGN(OpenedGpus opened, OpenedGpus::For(options));
  request.vram_bytes = opened.budgets;
  TIERLINE_ASSIGN(model->plan, PlanFor(model->manifest, request, options,
                                       HardwareOf(path, options, machine, opened)));
  const Plan& plan = model->plan;
  TIERLINE_TRY(CheckFitsMachine(RamBudget::AtOpen(plan), machine.ram_total));

  model->ram = std::make_unique<RamDevice>(topology);
  Device& device = seams.device != nullptr ? *seams.device : *model->ram;
  TIERLINE_ASSIGN(model->scratch, device.Allocate(plan.scratch_bytes));
  model->scratch.Touch();
  TIERLINE_ASSIGN(Arena thread_scratch,
                  device.Allocate(request.threads * plan.thread_scratch_bytes));
  model->team = std::make_unique<Team>(std::move(executor), std::move(thread_scratch));
  if (seams.reader == nullptr) {
    TIERLINE_ASSIGN(seams.reader, MakeReader(options.io));
  }
  TIERLINE_ASSIGN(model->store,
                  WeightStore::Load(model->manifest, plan, std::move(seams.reader), device));
  model->lookahead = std::make_unique<Lookahead>(*model, options.prediction);
  model->routing_log = std::make_unique<RoutingLog>(*model->store, request.trace_tokens);
  TIERLINE_ASSIGN(model->kv, KvTier::Make(*model, device, options.kv_folder, options.io));
  if (!opened.gpus.empty()) {
    TIERLINE_ASSIGN(model->gpus, GpuTier::Open(*model, std::move(opened.gpus), seams));
  }
  model->budget = std::make_unique<BudgetKeeper>(*model, device, machine.ram_total);
  model->store->ResetCounters();
  return model;
}

absl::Status Model::CheckMayReplace(const std::filesystem::path& path) const {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (!fs::exists(path, absent)) return absl::OkStatus();
  if (!fs::is_regular_file(path, absent))
    return BadArgument("%s is not a regular file", path.string());
  for (const auto& file : manifest.files) {
    if (fs::equivalent(path, absl::StrFormat("/proc/self/fd/%d", file->descriptor()), absent))
      return BadArgument("%s is the model itself, and will not be replaced", path.string());
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> Model::Fingerprint() {
  if (known_fingerprint == 0) {
    TIERLINE_ASSIGN(known_fingerprint, tierline::Fingerprint(manifest));
  }
  return known_fingerprint.load();
}

absl::Status Model::CheckHasGpu() const {
  return gpus != nullptr ? absl::OkStatus()
                         : BadArgument("the model uses no GPU; open it with a VRAM budget");
}

absl::StatusOr<const Weight*> Model::SingleMatrix(int weight) const {
  if (const ShardedTable* table = manifest.ShardsOf(weight))
    return BadArgument("'%s' is in shards; ask for its rows, or name a shard",
                       Printable(table->name));
  if (weight < 0 || weight >= std::ssize(manifest.weights)) {
    return BadArgument("there is no weight %d; the model has %d", weight, manifest.weights.size());
  }
  const Weight& found = manifest.weights[weight];
  if (found.kind() == WeightClass::kExpert) {
    return BadArgument("'%s' holds a layer's experts; ask for them by layer",
                       Printable(found.name));
  }
  return &found;
}

absl::StatusOr<const ExpertLayer*> Model::Layer(int layer, std::span<const int32_t> experts) const {
  const auto found = manifest.expert_layers.find(layer);
  if (found == manifest.expert_layers.end())
    return BadArgument("layer %d has no routed experts", layer);
  for (const int32_t expert : experts) {
    if (expert < 0 || expert >= found->second.count) {
      return BadArgument("there is no expert %d; layer %d has %d", expert, layer,
                         found->second.count);
    }
  }
  return &found->second;
}

}  // namespace tierline
