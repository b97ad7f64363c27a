#include <algorithm>

#include "io/container.h"
#include "io/sizes.h"
#include "placement/machine.h"
#include "runtime/gpu/open_gpus.h"
#include "tools/command/api_status.h"
#include "tools/command/commands.h"
#include "tools/command/replayer.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

constexpr int64_t kDefaultTokens = 64;
constexpr int64_t kMostPassTokens = 2048;
// This program's code, libraries and routing generators. The budget covers the whole process.
constexpr int64_t kProgramBytes = 12 * kMiB;

// An allowance for the CUDA driver's libraries and context.
constexpr int64_t kDriverBytes = 384 * kMiB;

struct ExpertCounts {
  static ExpertCounts Of(const tierline_model* model) {
    const auto count = [&](tierline_counter which) {
      return tierline_count(model, TIERLINE_EXPERT, which);
    };
    return {count(TIERLINE_HITS) + count(TIERLINE_MISSES) + count(TIERLINE_VRAM_HITS),
            count(TIERLINE_MISSES), count(TIERLINE_UPLOADS) + count(TIERLINE_CPU_RUNS),
            count(TIERLINE_READ_BYTES), count(TIERLINE_UPLOAD_BYTES)};
  }
  int64_t uses;
  int64_t misses;
  int64_t vram_misses;
  int64_t read_bytes;
  int64_t upload_bytes;
};

double Ratio(int64_t part, int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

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
  ExpertCounts before{};
  for (int64_t done = 0; done < tokens; ++done) {
    if (done == warm_up) {
      start = now();
      before = ExpertCounts::Of(model);
    }
    TIERLINE_TRY(replayer.Pass(1));
    line.Update(prompt + done, prompt + tokens);
  }
  const ExpertCounts after = ExpertCounts::Of(model);
  report["decode_tok_s"] = static_cast<double>(tokens - warm_up) / (now() - start);
  report["warm_up_tokens"] = warm_up;
  report["miss_rate"] = Ratio(after.misses - before.misses, after.uses - before.uses);
  report["vram_miss_rate"] =
      Ratio(after.vram_misses - before.vram_misses, after.uses - before.uses);
  report["decode_read_bytes_per_token"] =
      (after.read_bytes - before.read_bytes) / (tokens - warm_up);
  report["decode_upload_bytes_per_token"] =
      (after.upload_bytes - before.upload_bytes) / (tokens - warm_up);
  report["digest"] = absl::StrFormat("%016x", replayer.port().digest);
  return absl::OkStatus();
}

void AddPlacement(const tierline_model* model, Json& report) {
  const tierline_model_info& info = *tierline_describe(model);
  report.update({{"threads", info.threads},
                 {"isa", info.isa},
                 {"io", info.io_method},
                 {"ram_budget_bytes", info.ram_budget},
                 {"planned_bytes", info.ram_planned},
                 {"cache_bytes", info.cache_bytes}});
  if (info.gpus > 0) {
    report["gpu"] = {{"name", info.gpu_name},
                     {"count", info.gpus},
                     {"budget_bytes", info.vram_budget},
                     {"planned_bytes", info.vram_planned},
                     {"cache_bytes", info.vram_cache_bytes},
                     {"pinned_ram_bytes", info.pinned_bytes},
                     {"upload_gb_s", info.upload_bytes_per_second * 1e-9},
                     {"handoff", info.handoff},
                     {"handoff_us", info.handoff_seconds * 1e6}};
  }
  constexpr std::array kCounters = {
      "resident_bytes", "unpacked_bytes", "read_bytes",    "hits",      "misses",
      "evictions",      "stall_ns",       "vram_bytes",    "vram_hits", "uploads",
      "cpu_runs",       "upload_bytes",   "vram_evictions"};
  std::map<int32_t, int64_t> file_bytes;
  for (int32_t id = 0; id < info.weights; ++id) {
    const tierline_weight_info& weight = *tierline_describe_weight(model, id);
    file_bytes[weight.weight_class] += weight.bytes;
  }
  for (const auto& [kind, bytes] : file_bytes) {
    Json& entry = report["classes"][tierline_class_name(kind)] = {{"bytes", bytes}};
    for (int counter = 0; counter < std::ssize(kCounters); ++counter)
      entry[kCounters[counter]] = tierline_count(model, kind, counter);
  }
  const auto add_total = [&](const char* name, int32_t kind, int32_t counter) {
    report[name] = report.value(name, int64_t{0}) + tierline_count(model, kind, counter);
  };
  for (const auto& [kind, bytes] : file_bytes) add_total("read_bytes", kind, TIERLINE_READ_BYTES);
  add_total("misses", TIERLINE_EXPERT, TIERLINE_MISSES);
  add_total("evictions", TIERLINE_EXPERT, TIERLINE_EVICTIONS);
}

absl::Status AddFileFacts(const std::string& path, Json& report) {
  TIERLINE_ASSIGN(const Container container, OpenContainer(path));
  report["synthetic"] = container.metadata.Find(kSyntheticKey) != nullptr;
  int64_t cached = 0;
  for (const auto& file : container.files) {
    const auto bytes = file->CachedBytes();
    if (!bytes.ok()) return absl::OkStatus();
    cached += *bytes;
  }
  report["page_cache_bytes"] = cached;
  return absl::OkStatus();
}

std::string Home(const std::string& name, const Json& entry, int64_t cache_bytes) {
  const int64_t resident = entry["resident_bytes"];
  // VRAM leaves out directories, and the tables that codecs share.
  if (const double in_vram = Ratio(entry["vram_bytes"], entry["bytes"]); in_vram > 0)
    return in_vram > 0.99 ? "VRAM" : "VRAM and below";
  if (resident >= entry["bytes"]) return entry["unpacked_bytes"] > 0 ? "RAM, unpacked" : "RAM";
  if (name == "expert")
    return absl::StrFormat(
        "drive, %.0f%% cached",
        100 * std::min(1.0, Ratio(cache_bytes, entry["bytes"].get<int64_t>() - resident)));
  return Ratio(resident, entry["bytes"]) < 0.05 ? "drive" : "RAM and drive";
}

void PrintGpu(const Json& report) {
  const Json& gpu = report["gpu"];
  absl::PrintF("\ngpu      %s (%d in use): %s of a %s budget; hand-offs by %s take %.0f us",
               gpu.value("name", ""), gpu.value("count", 0), FormatSize(gpu["planned_bytes"]),
               FormatSize(gpu["budget_bytes"]), gpu.value("handoff", ""),
               gpu.value("handoff_us", 0.0));
  if (gpu["cache_bytes"] == 0) return;
  const Json& experts = report["classes"]["expert"];
  absl::PrintF(
      "\n         %.1f%% of experts missed its %s cache: %s uploaded at %.1f GB/s, %s run on the "
      "CPU; "
      "%s of RAM is pinned",
      100 * report.value("vram_miss_rate", 0.0), FormatSize(gpu["cache_bytes"]),
      experts["uploads"].dump(), gpu.value("upload_gb_s", 0.0), experts["cpu_runs"].dump(),
      FormatSize(gpu["pinned_ram_bytes"]));
}

void PrintReport(const Json& report) {
  Table table = {
      {"class", "lives in", "size", "in RAM", "read", "hits", "misses", "evictions", "stalled"}};
  for (const auto& [name, entry] : report["classes"].items()) {
    const int64_t cache = name == "expert" && entry["resident_bytes"] < entry["bytes"]
                              ? report["cache_bytes"].get<int64_t>()
                              : 0;
    table.push_back({name, Home(name, entry, cache), FormatSize(entry["bytes"]),
                     FormatSize(entry["resident_bytes"].get<int64_t>() + cache),
                     FormatSize(entry["read_bytes"]), entry["hits"].dump(), entry["misses"].dump(),
                     entry["evictions"].dump(),
                     absl::StrFormat("%.2f s", entry["stall_ns"].get<double>() * 1e-9)});
  }
  PrintTable(table, 2);
  const auto text = [&](const char* key) {
    return report[key].is_string() ? report[key].get<std::string>() : report[key].dump();
  };
  absl::PrintF("\nrun      %s weights, %s routing; %s threads, %s, %s\n",
               report["synthetic"] ? "random" : "the file's", text("routing"), text("threads"),
               text("isa"), text("io"));
  absl::PrintF("memory   peak %s of a %s budget", FormatSize(report["peak_rss_bytes"]),
               FormatSize(report["ram_budget_bytes"]));
  if (report.contains("page_cache_bytes"))
    absl::PrintF("; %s of the model in the page cache", FormatSize(report["page_cache_bytes"]));
  if (report.contains("gpu")) PrintGpu(report);
  if (report.contains("prefill_tok_s"))
    absl::PrintF("\nprefill  %.1f tok/s of weight work over %s tokens",
                 report.value("prefill_tok_s", 0.0), text("prompt"));
  absl::PrintF(
      "\ndecode   %.1f tok/s of weight work (no attention) over %s tokens, the first %s untimed; "
      "%.1f%% of experts missed\n",
      report.value("decode_tok_s", 0.0), text("tokens"), text("warm_up_tokens"),
      100 * report.value("miss_rate", 0.0));
  absl::PrintF("digest   %s\n", text("digest"));
}

}  // namespace

absl::Status Replay(const ReplayArguments& arguments, bool json) {
  std::optional<Trace> trace;
  int64_t tokens = arguments.tokens.value_or(kDefaultTokens);
  const int64_t pass_tokens = std::clamp<int64_t>(arguments.prompt, 1, kMostPassTokens);
  int64_t own_bytes = kProgramBytes + Port::RamBytes(pass_tokens);
  if (!arguments.trace.empty()) {
    TIERLINE_ASSIGN(trace, Trace::Read(arguments.trace));
    tokens = arguments.tokens.value_or(std::max<int64_t>(trace->tokens - arguments.prompt, 1));
    if (arguments.prompt + tokens > trace->tokens) {
      // Looping the trace would flatter the cache.
      return BadArgument("the trace has %d tokens, fewer than the %d asked for", trace->tokens,
                         arguments.prompt + tokens);
    }
    own_bytes += 2 * std::ssize(trace->chosen) + 4 * trace->tokens;
  }
  api::Settings settings = arguments.settings;
  TIERLINE_ASSIGN(const Options options, OptionsFrom(settings));
  TIERLINE_ASSIGN(const OpenedGpus opened, OpenedGpus::For(options));
  own_bytes += std::ssize(opened.gpus) * kDriverBytes;
  settings.emplace_back("host-vram", std::to_string(Port::VramBytes(pass_tokens)));
  settings.emplace_back("host-ram", std::to_string(own_bytes));

  Json report = {{"measures", "weight work, without attention"},
                 {"routing", trace ? "recorded" : "generated"},
                 {"prompt", arguments.prompt},
                 {"tokens", tokens}};
  {
    const Stopwatch opening;
    api::Model model;
    TIERLINE_TRY(ToStatus(api::Open(arguments.model, settings, model)));
    report["open_s"] = opening.seconds();
    TIERLINE_ASSIGN(const Script script, Script::Of(model.get()));
    TIERLINE_ASSIGN(Workload workload,
                    Workload::Make(script, tierline_describe(model.get())->experts_used,
                                   trace ? &*trace : nullptr, arguments.seed));
    TIERLINE_ASSIGN(
        Replayer replayer,
        Replayer::Make(model.get(), opened.gpus.empty() ? nullptr : opened.gpus[0].get(), script,
                       std::move(workload), pass_tokens, arguments.seed));
    TIERLINE_TRY(RunPasses(model.get(), replayer, arguments.prompt, tokens, report));
    AddPlacement(model.get(), report);
  }
  TIERLINE_TRY(AddFileFacts(arguments.model, report));
  report["peak_rss_bytes"] = ReadNumber("/proc/self/status", "VmHWM:").value_or(0) * kKiB;
  (json ? PrintJson : PrintReport)(report);
  return absl::OkStatus();
}

}  // namespace tierline
