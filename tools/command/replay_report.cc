#include "tools/command/replay_report.h"

#include <algorithm>

#include "io/container.h"
#include "io/sizes.h"
#include "tools/synth/flash_next.h"

namespace tierline {
namespace {

std::string Home(const std::string& name, const Json& entry, int64_t cache_bytes) {
  const int64_t resident = entry["resident_bytes"];
  if (name == "kv") return resident >= entry["bytes"] ? "RAM" : "RAM and drive";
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
      "CPU; %s of RAM is pinned",
      100 * report.value("vram_miss_rate", 0.0), FormatSize(gpu["cache_bytes"]),
      experts["uploads"].dump(), gpu.value("upload_gb_s", 0.0), experts["cpu_runs"].dump(),
      FormatSize(gpu["pinned_ram_bytes"]));
}

}  // namespace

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
  std::map<int32_t, int64_t> file_bytes;
  for (int32_t id = 0; id < info.weights; ++id) {
    const tierline_weight_info& weight = *tierline_describe_weight(model, id);
    file_bytes[weight.weight_class] += weight.bytes;
  }
  if (report.contains("kv_bytes")) file_bytes[TIERLINE_KV] = report["kv_bytes"];
  for (const auto& [kind, bytes] : file_bytes) {
    Json& entry = report["classes"][tierline_class_name(kind)] = {{"bytes", bytes}};
    for (int counter = 0; tierline_counter_name(counter) != nullptr; ++counter)
      entry[tierline_counter_name(counter)] = tierline_count(model, kind, counter);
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

void PrintReplay(const Json& report) {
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
  if (const Json& experts = report["classes"].value("expert", Json::object());
      experts.value("guesses", 0) > 0) {
    absl::PrintF("guesses  %s experts were read early: %s used, %s wasted, the rest still cached\n",
                 experts["guesses"].dump(), experts["guesses_used"].dump(),
                 experts["guesses_wasted"].dump());
  }
  if (report.contains("kv_bytes")) {
    absl::PrintF(
        "kv       %s tokens of random context, generated choices of blocks; %.1f%% missed\n",
        text("ctx"), 100 * report.value("kv_miss_rate", 0.0));
  }
  absl::PrintF("digest   %s\n", text("digest"));
}

}  // namespace tierline
