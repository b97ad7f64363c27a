#include "tools/command/scenario.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <set>

#include "io/sizes.h"
#include "placement/catalogue.h"
#include "placement/routing.h"
#include "runtime/gpu/open_gpus.h"
#include "tools/command/api_status.h"
#include "tools/command/replay_memory.h"
#include "tools/command/this_machine.h"

namespace tierline {
namespace {

constexpr int64_t kUsualRamBytes = 32 * kGiB;

bool Is(const std::string& typed, std::string_view word) {
  return absl::AsciiStrToLower(typed) == word;
}

std::set<std::string> LeasedTypes(const Manifest& manifest) {
  std::set<std::string> types;
  for (const Weight& weight : manifest.weights) {
    if (weight.codec->decode_row == nullptr && weight.kind() != WeightClass::kSmall)
      types.emplace(weight.codec->name);
  }
  return types;
}

class Builder {
 public:
  Builder(const ScenarioArguments& arguments, Options options, Scenario& scenario)
      : arguments_(arguments),
        options_(std::move(options)),
        scenario_(scenario),
        setting_(scenario.setting),
        here_(!options_.machine &&
              (Is(arguments.cpu, "this") || (arguments.cpu.empty() && arguments.gpu.empty()))) {}

  absl::Status Run(const std::string& model, int64_t prompt) {
    TIERLINE_TRY(DescribeMachine(model));
    TIERLINE_TRY(DescribeUsage());
    if (prompt > 0) setting_.usage.prompt = prompt;
    setting_.request.host_bytes = std::max(
        options_.host_bytes, ReplayRamBytes(prompt, scenario_.trace ? &*scenario_.trace : nullptr));
    setting_.driver_bytes = options_.host_bytes > 0 ? 0 : kDriverBytes;
    if (options_.host_vram_bytes > 0) setting_.host_vram_bytes = options_.host_vram_bytes;
    TIERLINE_TRY(AddGpus());
    scenario_.threads_given = options_.threads.has_value();
    scenario_.planner.emplace(
        scenario_.model.manifest, setting_.request.arithmetic, setting_.usage.trace,
        LeasedTypes(scenario_.model.manifest).empty() ? GpuKernels::kOwn : GpuKernels::kHosts);
    NoteDoubts();
    return absl::OkStatus();
  }

 private:
  template <class... Args>
  void Note(const absl::FormatSpec<Args...>& format, const Args&... args) {
    scenario_.notes.push_back(absl::StrFormat(format, args...));
  }

  absl::Status DescribeMachine(const std::string& model) {
    Machine machine = Machine::Detect();
    const auto profile = here_ ? RememberedProfile(machine) : options_.machine;
    Hardware& hardware = setting_.hardware;
    hardware = profile ? profile->For(model)
               : here_ ? UnmeasuredHardware(machine)
                       : TypicalHardware();
    if (!arguments_.cpu.empty() && !Is(arguments_.cpu, "this")) {
      TIERLINE_ASSIGN(const CpuSpec cpu, FindCpu(arguments_.cpu));
      hardware.cpu = cpu.Rates();
    }
    if (!arguments_.drive.empty()) {
      TIERLINE_ASSIGN(const DriveSpec drive, FindDrive(arguments_.drive));
      hardware.drive = drive.Rates();
    }
    if (here_ && (!hardware.cpu.measured || (!hardware.drive.measured && arguments_.drive.empty())))
      Note(
          "Some of this machine's rates are guesses. 'tierline bench', run on the model's drive, "
          "measures them in 20 s.");
    if (here_ && options_.ram_bytes > machine.ram_total)
      Note("This machine has only %s of RAM.", FormatSize(machine.ram_total));
    if (!here_) {
      if (!options_.ram_bytes && hardware.ram_bytes == 0)
        Note("The machine is taken to have %s of RAM; --ram sets the budget.",
             FormatSize(kUsualRamBytes));
      const int64_t ram = hardware.ram_bytes > 0 ? hardware.ram_bytes : kUsualRamBytes;
      machine = {ram, ram, hardware.cpu.cores, hardware.cpu.isa};
    }
    setting_.request = options_.RequestFor(machine);
    return absl::OkStatus();
  }

  absl::Status AddGpus() {
    GpuRates& gpu = setting_.hardware.gpu;
    int64_t usable = gpu.vram_bytes;
    if (Is(arguments_.gpu, "none")) {
      options_.vram_bytes.clear();
    } else if (!arguments_.gpu.empty()) {
      TIERLINE_ASSIGN(const GpuSpec spec, FindGpu(arguments_.gpu));
      usable = (gpu = spec.Rates()).vram_bytes;
    } else if (here_ && options_.vram_bytes != std::vector<std::optional<int64_t>>{0}) {
      TIERLINE_ASSIGN(const OpenedGpus opened, OpenedGpus::For({.vram_bytes = {std::nullopt}}));
      usable = opened.gpus.empty() ? 0 : opened.budgets[0];
      if (usable == 0) gpu = {};
      if (usable > 0 && gpu.name != opened.gpus[0]->facts().name)
        gpu = GpuLike(opened.gpus[0]->facts().name, opened.gpus[0]->facts().total_bytes);
    }
    std::vector<int64_t> budgets;
    for (const auto& budget : options_.vram_bytes) {
      if (budget.value_or(usable) > 0) budgets.push_back(budget.value_or(usable));
    }
    if (budgets.empty()) return absl::OkStatus();
    if (usable > 0 && budgets[0] > gpu.vram_bytes)
      Note("The %s has only %s of VRAM.", Printable(gpu.name), FormatSize(gpu.vram_bytes));
    setting_ = setting_.WithVram(budgets[0]);
    if (usable == 0)
      Note("No GPU is known, so the rates are those of an %s; --gpu names another.",
           setting_.hardware.gpu.name);
    setting_.request.host_bytes += (std::ssize(budgets) - 1) * setting_.driver_bytes;
    setting_.request.vram_bytes = std::move(budgets);
    return absl::OkStatus();
  }

  absl::Status DescribeUsage() {
    const Manifest& manifest = scenario_.model.manifest;
    Usage& usage = setting_.usage = arguments_.usage;
    if (!arguments_.trace.empty()) {
      TIERLINE_ASSIGN(scenario_.trace, Trace::Read(arguments_.trace));
      usage.trace = &*scenario_.trace;
    } else if (!manifest.expert_layers.empty() && manifest.experts_used == 0) {
      return BadFile("%s does not say how many experts a token uses; add its config.json",
                     scenario_.model.name);
    }
    if (arguments_.draft.empty()) return absl::OkStatus();
    if (Is(arguments_.draft, "mtp")) {
      usage.draft = Draft::Mtp(manifest);
    } else {
      TIERLINE_ASSIGN(const NamedModel draft, NamedModel::Open(arguments_.draft));
      usage.draft = Draft::InFile(draft.manifest, manifest);
    }
    usage.draft->tokens = arguments_.draft_tokens;
    usage.draft->accepted = arguments_.draft_accepted;
    return absl::OkStatus();
  }

  void NoteDoubts() {
    const Manifest& manifest = scenario_.model.manifest;
    const std::string architecture = Printable(manifest.metadata.architecture());
    const Attention::Certainty certainty = scenario_.planner->attention().certainty;
    const int64_t context = setting_.usage.context;
    if (context > 0 && certainty == Attention::Certainty::kAssumed)
      Note(
          "The architecture '%s' is unknown. Its KV follows from its keys' usual meaning, and may "
          "be wrong.",
          architecture);
    if (context > 0 && certainty == Attention::Certainty::kUnknown)
      Note(
          "The attention of architecture '%s' is unknown, so no KV is counted. Set room aside with "
          "--host-ram or --host-vram.",
          architecture);
    if (const auto most = manifest.metadata.Integer(manifest.metadata.ModelKey("context_length"));
        most && context > most)
      Note("The model is made for %d tokens of context.", *most);
    if (const auto leased = LeasedTypes(manifest); !leased.empty())
      Note("Tierline has no kernel for %s. It leases the weights to a host's kernels.",
           absl::StrJoin(leased, ", "));
    if (scenario_.model.origin == NamedModel::Origin::kBuiltIn)
      Note("The sizes are those of the published file; some of its types are inferred.");
    if (!setting_.request.vram_bytes.empty() && !setting_.hardware.gpu.measured)
      Note(
          "GPU rates are fitted to other engines' runs. Tierline's kernels have not been timed on "
          "one.");
  }

  const ScenarioArguments& arguments_;
  Options options_;
  Scenario& scenario_;
  Setting& setting_;
  bool here_;
};

}  // namespace

Setting Setting::WithVram(int64_t bytes) const {
  Setting changed = *this;
  std::vector<int64_t>& budgets = changed.request.vram_bytes;
  changed.request.host_bytes -= std::ssize(budgets) * driver_bytes;
  budgets.resize(bytes == 0 ? 0 : std::max<size_t>(budgets.size(), 1));
  changed.request.host_bytes += std::ssize(budgets) * driver_bytes;
  if (bytes == 0) return changed;
  budgets[0] = bytes;
  if (hardware.gpu.vram_bytes == 0) changed.hardware.gpu = TypicalGpu(bytes).Rates();
  // For the CUDA context and the host's compute buffers.
  changed.request.host_vram_bytes = host_vram_bytes.value_or(std::min(kGiB, bytes / 8));
  return changed;
}

absl::StatusOr<std::unique_ptr<Scenario>> Scenario::Make(const std::string& model,
                                                         const ScenarioArguments& arguments,
                                                         int64_t prompt) {
  TIERLINE_ASSIGN(Options options, OptionsFrom(arguments.settings));
  TIERLINE_ASSIGN(NamedModel named, NamedModel::Open(model, options.table_path));
  auto scenario = std::make_unique<Scenario>(Scenario{options, std::move(named)});
  TIERLINE_TRY(Builder(arguments, std::move(options), *scenario).Run(model, prompt));
  return scenario;
}

}  // namespace tierline
