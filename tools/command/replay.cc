#include <algorithm>

#include "io/sizes.h"
#include "placement/machine.h"
#include "runtime/gpu/open_gpus.h"
#include "tools/command/api_status.h"
#include "tools/command/commands.h"
#include "tools/command/replay_memory.h"
#include "tools/command/replay_report.h"
#include "tools/command/replayer.h"
#include "tools/command/this_machine.h"

namespace tierline {
namespace {

constexpr int64_t kDefaultTokens = 64;
constexpr int64_t kTimelineEvents = 200'000;

struct Traffic {
  static Traffic Of(const tierline_model* model, tierline_class kind) {
    const auto count = [&](tierline_counter which) { return tierline_count(model, kind, which); };
    return {count(TIERLINE_HITS) + count(TIERLINE_MISSES) + count(TIERLINE_VRAM_HITS),
            count(TIERLINE_MISSES),
            count(TIERLINE_UPLOADS) + count(TIERLINE_CPU_RUNS),
            count(TIERLINE_READ_BYTES),
            count(TIERLINE_UPLOAD_BYTES),
            count(TIERLINE_STALL_NANOSECONDS)};
  }
  int64_t uses;
  int64_t misses;
  int64_t vram_misses;
  int64_t read_bytes;
  int64_t upload_bytes;
  int64_t stall_nanoseconds;
};

absl::Status RunPasses(tierline_model* model, Replayer& replayer, int64_t prompt, int64_t tokens,
                       Json& report) {
  ProgressLine line("replaying");
  const Stopwatch watch;
  const auto now = [&] { return watch.seconds() - replayer.port().untimed_seconds; };
  for (int64_t done = 0; done < prompt; done += kMostPassTokens) {
    TIERLINE_TRY(replayer.Pass(std::min(kMostPassTokens, prompt - done)));
    line.Update(done, prompt + tokens);
  }
  if (prompt > 0) report["prefill_tok_s"] = static_cast<double>(prompt) / now();

  const int64_t warm_up = tokens / 3;
  double start = 0;
  Traffic before{};
  Traffic kv_before{};
  for (int64_t done = 0; done < tokens; ++done) {
    if (done == warm_up) {
      start = now();
      before = Traffic::Of(model, TIERLINE_EXPERT);
      kv_before = Traffic::Of(model, TIERLINE_KV);
    }
    TIERLINE_TRY(replayer.Pass(1));
    line.Update(prompt + done, prompt + tokens);
  }
  const Traffic after = Traffic::Of(model, TIERLINE_EXPERT);
  report["decode_tok_s"] = static_cast<double>(tokens - warm_up) / (now() - start);
  report["warm_up_tokens"] = warm_up;
  report["miss_rate"] = Ratio(after.misses - before.misses, after.uses - before.uses);
  report["vram_miss_rate"] =
      Ratio(after.vram_misses - before.vram_misses, after.uses - before.uses);
  report["decode_read_bytes_per_token"] =
      (after.read_bytes - before.read_bytes) / (tokens - warm_up);
  report["decode_upload_bytes_per_token"] =
      (after.upload_bytes - before.upload_bytes) / (tokens - warm_up);
  report["decode_stall_ms_per_token"] =
      Ratio(after.stall_nanoseconds - before.stall_nanoseconds, tokens - warm_up) * 1e-6;
  if (const Traffic kv = Traffic::Of(model, TIERLINE_KV); kv.uses > 0)
    report["kv_miss_rate"] = Ratio(kv.misses - kv_before.misses, kv.uses - kv_before.uses);
  report["digest"] = absl::StrFormat("%016x", replayer.port().digest);
  return absl::OkStatus();
}

// What the user gave comes last, and so wins.
api::Settings SettingsFor(const ReplayArguments& arguments, int64_t tokens) {
  api::Settings settings;
  if (arguments.context > 0) {
    const auto model = std::filesystem::absolute(arguments.model);
    settings = {{"kv-ram", "1G"},
                {"kv-vram", "256M"},
                {"kv-folder", is_directory(model) ? model : model.parent_path()}};
  }
  if (RememberedProfile(Machine::Detect())) settings.emplace_back("machine", ProfilePath());
  if (arguments.prompt > 0)
    settings.emplace_back("prompt", std::to_string(std::min(arguments.prompt, kMostContext)));
  if (!arguments.record.empty())
    settings.emplace_back("record-tokens", std::to_string(arguments.prompt + tokens));
  if (!arguments.timeline.empty())
    settings.emplace_back("timeline-events", std::to_string(kTimelineEvents));
  std::ranges::copy(arguments.settings, std::back_inserter(settings));
  return settings;
}

absl::Status SaveRecords(tierline_model* model, const ReplayArguments& arguments) {
  absl::Status status;
  for (const auto& [path, save] : {std::pair(arguments.record, &tierline_save_trace),
                                   {arguments.hot_set, &tierline_save_hot_set},
                                   {arguments.timeline, &tierline_save_timeline}}) {
    if (!path.empty()) status.Update(ToStatus(save(model, path.c_str())));
  }
  return status;
}

}  // namespace

absl::Status Replay(const ReplayArguments& arguments, bool json) {
  std::optional<Trace> trace;
  int64_t tokens = arguments.tokens.value_or(kDefaultTokens);
  const int64_t pass_tokens = PassTokens(arguments.prompt);
  if (!arguments.trace.empty()) {
    TIERLINE_ASSIGN(trace, Trace::Read(arguments.trace));
    tokens = arguments.tokens.value_or(std::max<int64_t>(trace->tokens - arguments.prompt, 1));
    TIERLINE_TRY(CheckTraceHas(*trace, arguments.prompt + tokens));
  }
  api::Settings settings = SettingsFor(arguments, tokens);
  TIERLINE_ASSIGN(const Options options, OptionsFrom(settings));
  TIERLINE_ASSIGN(const OpenedGpus opened, OpenedGpus::For(options));
  const int64_t own_bytes = ReplayRamBytes(arguments.prompt, trace ? &*trace : nullptr) +
                            std::ssize(opened.gpus) * kDriverBytes;
  // A plan may keep more for its host.
  settings.emplace_back(
      "host-vram", std::to_string(std::max(options.host_vram_bytes,
                                           Port::VramBytes(pass_tokens, arguments.context > 0))));
  settings.emplace_back("host-ram", std::to_string(std::max(options.host_bytes, own_bytes)));

  Json report = {{"measures", "weight work, without attention"},
                 {"routing", trace ? "recorded" : "generated"},
                 {"prompt", arguments.prompt},
                 {"tokens", tokens}};
  {
    const Stopwatch opening;
    api::Model model;
    TIERLINE_TRY(ToStatus(api::Open(arguments.model, settings, model)));
    if (!arguments.hot_set.empty() && std::filesystem::exists(arguments.hot_set))
      TIERLINE_TRY(ToStatus(tierline_warm_start(model.get(), arguments.hot_set.c_str())));
    report["open_s"] = opening.seconds();
    TIERLINE_ASSIGN(const Script script, Script::Of(model.get()));
    TIERLINE_ASSIGN(Workload workload,
                    Workload::Make(script, tierline_describe(model.get())->experts_used,
                                   trace ? &*trace : nullptr, arguments.seed));
    std::optional<KvWorkload> kv;
    if (arguments.context > 0) {
      TIERLINE_ASSIGN(kv, KvWorkload::Make(model.get(), script, arguments.context, arguments.seed));
      report["ctx"] = arguments.context;
      report["kv_bytes"] = kv->token_bytes() * (arguments.context + arguments.prompt + tokens);
    }
    TIERLINE_ASSIGN(
        Replayer replayer,
        Replayer::Make(model.get(), opened.gpus.empty() ? nullptr : opened.gpus[0].get(), script,
                       std::move(workload), kv ? &*kv : nullptr, pass_tokens, arguments.seed));
    TIERLINE_TRY(RunPasses(model.get(), replayer, arguments.prompt, tokens, report));
    AddPlacement(model.get(), report);
    TIERLINE_TRY(SaveRecords(model.get(), arguments));
  }
  TIERLINE_TRY(AddFileFacts(arguments.model, report));
  report["peak_rss_bytes"] = ReadNumber("/proc/self/status", "VmHWM:").value_or(0) * kKiB;
  (json ? PrintJson : PrintReplay)(report);
  return absl::OkStatus();
}

}  // namespace tierline
