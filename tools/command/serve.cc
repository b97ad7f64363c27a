#include <absl/strings/ascii.h>

#include <algorithm>
#include <bit>

#include "io/sizes.h"
#include "tools/command/host_launch.h"
#include "tools/command/host_options.h"
#include "tools/command/outputs.h"
#include "tools/command/replay_memory.h"
#include "tools/command/stand_in.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

constexpr int64_t kLongestMicroBatch = 4096;

void FindHost(ServeArguments& arguments) {
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe").parent_path();
  if (arguments.host.empty())
    arguments.host = exists(beside / "llama-server") ? beside / "llama-server" : "llama-server";
  if (arguments.plugin.empty()) arguments.plugin = beside / "libggml-tierline.so";
  arguments.plugin = std::filesystem::absolute(arguments.plugin);
}

// What is passed through to the host wins, and is planned for.
absl::Status TakeHostOptions(const HostOptions& given, ScenarioArguments& scenario,
                             HostSettings& host) {
  Usage& usage = scenario.usage;
  TIERLINE_ASSIGN(usage.context, given.Count("--ctx-size", usage.context, 1, kMostContext));
  if (usage.kv_pin)
    return BadArgument("kv cannot be pinned: llama.cpp keeps its own, beside its compute");
  if (usage.context == 0) return BadArgument("a server needs a context; give --ctx");
  TIERLINE_ASSIGN(const int64_t sequences,
                  given.Count("--parallel", usage.sequences, 1, kMostSequences));
  usage.sequences = static_cast<int>(sequences);
  const auto longest =
      std::min<int64_t>(kLongestMicroBatch, std::bit_ceil<uint64_t>(usage.context));
  TIERLINE_ASSIGN(host.micro_batch, given.Count("--ubatch-size", longest, 1, kMaxChunkItems));
  TIERLINE_ASSIGN(host.checkpoints, given.Count("--ctx-checkpoints", host.checkpoints, 0, 1024));
  TIERLINE_ASSIGN(const int64_t cache_mib, given.Count("--cache-ram", 0, 0, 1 << 24));
  host.prompt_cache_bytes = cache_mib * kMiB;
  host.flash_attention = given.Text("--flash-attn") != "off" && given.Text("--flash-attn") != "0";
  host.full_windows = given.Text("--swa-full").has_value();
  if (const auto threads = given.Text("--threads"))
    scenario.settings.emplace_back("threads", *threads);
  scenario.draft = given.Text("--spec-draft-model").value_or(scenario.draft);
  // The larger of the two types stands for both.
  const auto type_of = [&](const char* option) {
    const Codec* type = FindCodec(absl::AsciiStrToUpper(given.Text(option).value_or("")));
    return type != nullptr && type->parts.empty() ? type : usage.kv_type;
  };
  usage.kv_type = std::ranges::max(
      type_of("--cache-type-k"), type_of("--cache-type-v"), {},
      [](const Codec* type) { return Ratio(type->block_bytes, type->block_cols); });
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Scenario>> ScenarioFor(ServeArguments& arguments,
                                                      const HostOptions& given) {
  TIERLINE_ASSIGN(const auto file, File::Open(arguments.model));
  if (DetectFormat(*file).value_or(FileFormat::kGguf) != FileFormat::kGguf)
    return Unsupported("llama.cpp serves GGUF files only");
  TIERLINE_ASSIGN(auto scenario, Scenario::Make(arguments.model, arguments.scenario, 0));
  if (scenario->model.manifest.metadata.architecture() == "qwen4exp" &&
      scenario->planner->attention().kind == "recurrent")
    return Unsupported(
        "llama.cpp aborts on a qwen4exp without an attention layer; it takes at least 4 layers");
  Setting& setting = scenario->setting;
  const Options& options = scenario->options;
  if (const std::string device = HostDevice(options);
      !setting.request.vram_bytes.empty() && !HostHasDevice(arguments.host, device)) {
    if (std::ranges::any_of(options.vram_bytes, [](const auto& bytes) { return bytes > 0; }))
      return BadArgument(
          "the host %s has no device %s; build it with -DGGML_CUDA=ON, or give --vram 0",
          arguments.host, device);
    absl::FPrintF(stderr, "tierline: the host was built without CUDA, so the GPU is not used\n");
    setting = setting.WithVram(0);
  }
  setting.request.host_bytes =
      options.host_bytes + std::ssize(setting.request.vram_bytes) * kDriverBytes;
  if (const auto projector = given.Text("--mmproj")) {
    TIERLINE_ASSIGN(const auto weights, File::Open(*projector));
    (setting.request.vram_bytes.empty() ? setting.request.host_bytes
                                        : setting.request.host_vram_bytes) += 2 * weights->size();
  }
  return scenario;
}

Json Report(const Scenario& scenario, const ServePlan& plan, const HostLaunch& launch) {
  const HostMemory& memory = plan.memory;
  Json report = {{"tiered", plan.tiered.has_value()},
                 {"ram_budget_bytes", scenario.setting.request.ram_bytes},
                 {"micro_batch", plan.host.micro_batch},
                 {"host",
                  {{"program_bytes", memory.program_bytes},
                   {"weight_bytes", plan.host_weight_bytes},
                   {"kv_bytes", memory.kv_bytes},
                   {"buffer_bytes", memory.buffer_bytes},
                   {"saved_bytes", memory.saved_bytes},
                   {"draft_bytes", memory.draft_bytes}}},
                 {"command", launch.words},
                 {"environment", launch.environment}};
  if (!plan.tiered) return report;
  const Plan& own = plan.tiered->plan;
  int64_t vram_cache_bytes = plan.slot_bytes;
  for (const GpuPlan& gpu : own.vram.gpus) vram_cache_bytes += gpu.cache_bytes;
  report.update({{"planned_bytes", own.total_bytes()},
                 {"cached_in_ram",
                  own.CachesExperts(scenario.model.manifest) ? plan.tiered->cached_in_ram : 1},
                 {"vram_cache_bytes", vram_cache_bytes}});
  return report;
}

void PrintReport(const Json& report) {
  const auto host = [&](const char* key) { return FormatSize(report["host"][key]); };
  if (!report["tiered"]) {
    absl::FPrintF(
        stderr,
        "tierline: the model fits, so it is left to the host; --always tiers it all the same\n");
    return;
  }
  absl::FPrintF(stderr,
                "tierline: takes %s of the %s of RAM, with room for %.0f%% of the experts; %s of "
                "VRAM caches them\n"
                "tierline: the host gets %s for itself, %s for weights, %s for KV, %s for "
                "micro-batches of %d, "
                "%s for checkpoints and prompts, and %s for a draft\n",
                FormatSize(report["planned_bytes"]), FormatSize(report["ram_budget_bytes"]),
                100 * report.value("cached_in_ram", 0.0), FormatSize(report["vram_cache_bytes"]),
                host("program_bytes"), host("weight_bytes"), host("kv_bytes"), host("buffer_bytes"),
                report.value("micro_batch", 0), host("saved_bytes"), host("draft_bytes"));
}

}  // namespace

absl::Status Serve(ServeArguments arguments, bool json) {
  FindHost(arguments);
  TIERLINE_TRY(CheckMayReplace(arguments.stats, "\"tierline-stats\""));
  const HostOptions given(arguments.host_options);
  HostSettings host;
  TIERLINE_TRY(TakeHostOptions(given, arguments.scenario, host));
  TIERLINE_ASSIGN(const auto scenario, ScenarioFor(arguments, given));
  host.usage = scenario->setting.usage;
  const Manifest& manifest = scenario->model.manifest;
  const bool needs_stand_in = HasOwnTypes(manifest) || !scenario->options.table_path.empty();
  const bool has_pins = std::ranges::any_of(scenario->setting.request.pinned,
                                            [](const auto& tier) { return tier.has_value(); });
  TIERLINE_ASSIGN(const ServePlan plan,
                  ServePlan::Make(*scenario, host, given.Text("--ubatch-size").has_value(),
                                  !needs_stand_in && !has_pins && !arguments.always));
  if (plan.tiered) {
    TIERLINE_TRY(given.CheckAllowsTiering());
    TIERLINE_TRY(WithContext("the plug-in is missing; 'make plugin' builds it",
                             File::Open(arguments.plugin).status()));
  }
  // The host wants the first shard.
  std::string host_model = manifest.files[0]->path();
  if (needs_stand_in) {
    TIERLINE_ASSIGN(host_model, MakeStandIn(manifest));
  }
  const HostLaunch launch = HostLaunch::For(arguments, given, *scenario, plan, host_model);
  (json ? PrintJson : PrintReport)(Report(*scenario, plan, launch));
  return arguments.dry_run ? absl::OkStatus() : launch.Become();
}

}  // namespace tierline
