#include "tools/command/host_launch.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <unistd.h>

#include <algorithm>

#include "io/sizes.h"
#include "tools/command/this_machine.h"
#include "tools/llama/contract.h"

namespace tierline {
namespace {

std::string PluginSettings(const ServeArguments& arguments, const Options& options,
                           const ServePlan& plan, bool stand_in) {
  const PlanRequest& request = plan.tiered->plan.request;
  api::Settings settings;
  if (RememberedProfile(Machine::Detect())) settings.emplace_back("machine", ProfilePath());
  std::ranges::copy(arguments.scenario.settings, std::back_inserter(settings));
  settings.insert(settings.end(), {{"ram", std::to_string(request.ram_bytes)},
                                   {"host-ram", std::to_string(request.host_bytes)},
                                   {"host-vram", std::to_string(request.host_vram_bytes)},
                                   {"threads", std::to_string(request.threads)},
                                   {"prompt", std::to_string(plan.host.micro_batch)}});
  if (request.vram_bytes.empty()) settings.emplace_back("vram", "0");
  for (const WeightClass kind : kAllClasses) {
    if (const auto tier = request.pinned[kind])
      settings.emplace_back("pin", absl::StrFormat("%s=%s", ClassName(kind), TierName(*tier)));
  }
  if (stand_in) settings.emplace_back("original", arguments.model);
  if (plan.on_gpu)
    settings.insert(settings.end(), {{"device", HostDevice(options)},
                                     {"slot-bytes", std::to_string(plan.slot_bytes)}});
  if (!arguments.stats.empty()) settings.emplace_back("stats", arguments.stats);
  return absl::StrJoin(settings, " ", [](std::string* out, const auto& setting) {
    absl::StrAppendFormat(out, "\"%s=%s\"", setting.first,
                          absl::StrReplaceAll(setting.second, {{"\\", "\\\\"}, {"\"", "\\\""}}));
  });
}

void AddDraft(const ScenarioArguments& arguments, const Draft& draft,
              std::vector<std::string>& words) {
  if (absl::AsciiStrToLower(arguments.draft) != "mtp")
    words.insert(words.end(), {"--spec-draft-model", arguments.draft});
  words.insert(words.end(), {"--spec-type", draft.is_mtp ? "draft-mtp" : "draft-simple",
                             "--spec-draft-n-max", std::to_string(draft.tokens)});
}

}  // namespace

HostLaunch HostLaunch::For(const ServeArguments& arguments, const HostOptions& given,
                           const Scenario& scenario, const ServePlan& plan,
                           const std::string& host_model) {
  const HostSettings& host = plan.host;
  const std::string kv_type = absl::AsciiStrToLower(std::string(host.usage.kv_type->name));
  const api::Settings options = {
      {"--model", host_model},
      {"--alias", std::filesystem::path(arguments.model).filename()},
      {"--host", "127.0.0.1"},
      {"--port", std::to_string(arguments.port)},
      {"--ctx-size", std::to_string(host.usage.context)},
      {"--parallel", std::to_string(host.usage.sequences)},
      {"--ubatch-size", std::to_string(host.micro_batch)},
      {"--batch-size", std::to_string(std::max<int64_t>(host.micro_batch, 2048))},
      {"--threads", std::to_string(scenario.setting.request.threads)},
      {"--cache-type-k", kv_type},
      {"--cache-type-v", kv_type},
      {"--cache-ram", std::to_string(host.prompt_cache_bytes / kMiB)},
      {"--ctx-checkpoints", std::to_string(host.checkpoints)},
      {"--fit", "off"},
      {"--device", plan.on_gpu ? HostDevice(scenario.options) : "none"}};
  HostLaunch launch{{arguments.host, "--kv-unified"}};
  std::vector<std::string>& words = launch.words;
  for (const auto& [option, value] : options) {
    if (!given.Text(option)) words.insert(words.end(), {option, value});
  }
  if (plan.on_gpu) words.insert(words.end(), {"--n-gpu-layers", "999"});
  if (host.usage.draft && !given.Text("--spec-draft-model"))
    AddDraft(arguments.scenario, *host.usage.draft, words);
  const bool stand_in = scenario.model.manifest.files[0]->path() != host_model;
  if (stand_in)
    words.insert(words.end(), {"--override-kv",
                               absl::StrFormat("general.architecture=str:%s",
                                               scenario.model.manifest.metadata.architecture())});
  if (plan.tiered) {
    // Naming the buffer type makes the host load the plug-in, and fail without it.
    words.insert(words.end(),
                 {"--override-tensor", std::string(".=") + llama::kBufferName, "--no-warmup"});
    // Older hosts have no lazy mode, and would refuse the option.
    launch.environment = {
        {"GGML_BACKEND_PATH", arguments.plugin},
        {"LLAMA_ARG_LAZY_MODE", "off"},
        {llama::kSettingsVariable, PluginSettings(arguments, scenario.options, plan, stand_in)}};
  } else if (!plan.may_repack) {
    words.emplace_back("--no-repack");
  }
  std::ranges::copy(arguments.host_options, std::back_inserter(words));
  return launch;
}

absl::Status HostLaunch::Become() const {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> list(words.size() + 1);
  std::ranges::transform(words, list.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  std::fflush(nullptr);
  execvp(list[0], list.data());
  return SystemError(
      errno,
      absl::StrFormat(
          "cannot start the host %s; 'make plugin' builds one, and --host-program names another",
          words[0]));
}

bool HostHasDevice(const std::string& host, const std::string& device) {
  const std::string command =
      "'" + absl::StrReplaceAll(host, {{"'", "'\\''"}}) + "' --list-devices 2>&1";
  // NOLINTNEXTLINE(bugprone-command-processor): the one word that varies is quoted.
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::string listing(1 << 16, '\0');
  return pipe && std::fread(listing.data(), 1, listing.size(), pipe.get()) > 0 &&
         absl::StrContains(listing, " " + device + ":");
}

std::string HostDevice(const Options& options) {
  const auto& budgets = options.vram_bytes;
  return absl::StrFormat("CUDA%d", std::ranges::find_if(budgets, [](const auto& bytes) {
                                     return bytes != 0;
                                   }) - budgets.begin());
}

}  // namespace tierline
