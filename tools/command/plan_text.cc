#include "tools/command/plan_text.h"

#include "io/sizes.h"

namespace tierline {

std::string Speed(double tokens_per_second) {
  return absl::StrFormat("%.*f",
                         tokens_per_second < 1    ? 2
                         : tokens_per_second < 20 ? 1
                                                  : 0,
                         tokens_per_second);
}

std::string MachineLine(const Json& report) {
  const Json& machine = report["machine"];
  std::string line;
  for (const std::string kind : {"gpu", "cpu", "drive"}) {
    if (!machine.contains(kind)) continue;
    const Json& part = machine[kind];
    absl::StrAppendFormat(
        &line, "%s%s (%s%s)", line.empty() ? "" : ", ", part.value("name", ""),
        kind == "cpu"
            ? absl::StrFormat("%d thread%s", machine.value("threads", 0),
                              machine["threads"] == 1 ? "" : "s")
            : absl::StrFormat("%.*f GB/s", kind == "gpu" ? 0 : 1, part.value("gb_s", 0.0)),
        part["measured"] ? ", measured" : "");
  }
  return line;
}

std::string UsageLine(const Json& report) {
  const Json& usage = report["usage"];
  std::string line = usage["ctx"] == 0 ? "weight work alone"
                                       : absl::StrFormat("%d tokens of context, %s attention",
                                                         usage.value("ctx", 0),
                                                         report["kv"].value("attention", ""));
  if (usage["sequences"] > 1)
    absl::StrAppendFormat(&line, "; %d sequences, speeds summed", usage.value("sequences", 0));
  if (usage.contains("draft"))
    absl::StrAppendFormat(&line, "; a draft gives %.1f tokens a pass",
                          usage["draft"].value("tokens_per_pass", 0.0));
  return line + "; " + usage.value("routing", "") + " routing";
}

std::string SpeedWithRange(const Json& report, const std::string& phase) {
  const Json& range = report["predicted"][phase + "_range"];
  return absl::StrFormat("%s tok/s (%s to %s)", Speed(report["predicted"][phase + "_tok_s"]),
                         Speed(range[0]), Speed(range[1]));
}

std::string Bottleneck(const Json& report, const std::string& phase) {
  const std::string limit = report["predicted"][phase + "_bottleneck"];
  return absl::StrFormat("%s, %.0f%% of the time", limit,
                         100 * report["predicted"][phase + "_shares"].value(limit, 0.0));
}

Table LedgerTable(const Json& report) {
  const auto size = [](const Json& bytes) { return bytes > 0 ? FormatSize(bytes) : ""; };
  Table table = {{"class", "form", "runs on", "size", "VRAM", "RAM", "drive"}};
  for (const auto& [name, row] : report["classes"].items()) {
    if (row["bytes"] == 0 && row["vram_bytes"] == 0 && row["ram_bytes"] == 0) continue;
    table.push_back({name, row["form"], row["processor"], size(row["bytes"]),
                     size(row["vram_bytes"]), size(row["ram_bytes"]), size(row["nvme_bytes"])});
  }
  const Json& tiers = report["tiers"];
  table.push_back({"total", "", "", "", size(tiers["vram"]["bytes"]), size(tiers["ram"]["bytes"]),
                   size(tiers["nvme"]["bytes"])});
  table.push_back({"budget", "", "", "", size(tiers["vram"]["budget_bytes"]),
                   size(tiers["ram"]["budget_bytes"]), ""});
  if (tiers["vram"]["budget_bytes"] == 0) {
    for (auto& row : table) row.erase(row.begin() + 4);
  }
  return table;
}

void PrintPlan(const Json& report) {
  absl::PrintF("model    %s, %s\nmachine  %s\nuse      %s\n\n", report.value("name", ""),
               FormatSize(report["file_bytes"]), MachineLine(report), UsageLine(report));
  PrintTable(LedgerTable(report), 3);
  const Json& predicted = report["predicted"];
  absl::PrintF("\ndecode   %s; bottleneck: %s\n", SpeedWithRange(report, "decode"),
               Bottleneck(report, "decode"));
  absl::PrintF("prefill  %s in chunks of %d; bottleneck: %s\n", SpeedWithRange(report, "prefill"),
               report.value("prefill_chunk", 0), Bottleneck(report, "prefill"));
  for (const auto& [tier, cached, missed] : {std::tuple("VRAM", "cached_in_vram", "vram_miss_rate"),
                                             {"RAM", "cached_in_ram", "miss_rate"}}) {
    if (predicted[cached] > 0) {
      absl::PrintF("experts  %s caches %.0f%%, and %.1f%% of uses miss it\n", tier,
                   100 * predicted.value(cached, 0.0), 100 * predicted.value(missed, 0.0));
    }
  }
  if (report.contains("upgrades")) {
    Table table = {{"with", "decode", "", "prefill", ""}};
    for (const Json& upgrade : report["upgrades"]) {
      auto& row = table.emplace_back(1, upgrade["what"]);
      for (const char* key : {"decode_tok_s", "prefill_tok_s"}) {
        row.push_back(Speed(upgrade[key]));
        row.push_back(absl::StrFormat(
            "%+d%%", std::lround(100 * (upgrade.value(key, 0.0) / predicted.value(key, 0.0) - 1))));
      }
    }
    absl::PrintF("\n");
    PrintTable(table);
  }
  if (report.contains("llama_cpp"))
    absl::PrintF("\nclosest for plain llama.cpp: %s\n", report.value("llama_cpp", ""));
  if (!report["notes"].empty()) absl::PrintF("\n");
  for (const Json& note : report["notes"]) absl::PrintF("%s\n", note.get<std::string>());
}

}  // namespace tierline
