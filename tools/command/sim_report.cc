#include "tools/command/sim_report.h"

#include "io/sizes.h"
#include "tools/command/plan_text.h"

namespace tierline {
namespace {

Json SpanJson(const SimSpan& span, bool has_gpu) {
  const ExpertCounters& experts = span.experts;
  Json json = {
      {"tokens", span.tokens},
      {"seconds", span.time.total()},
      {"tok_s", span.tokens > 0 ? static_cast<double>(span.tokens) / span.time.total() : 0},
      {"stall_seconds", span.time[Limit::kDrive]},
      {"accesses", experts.uses},
      {"misses", experts.misses},
      {"miss_rate", Ratio(experts.misses, experts.uses)},
      {"evictions", experts.evictions},
      {"expert_read_bytes", experts.read_bytes},
      {"read_bytes", std::llround(span.time.read_bytes)}};
  if (has_gpu) {
    json.update({{"vram_miss_rate", Ratio(experts.uses - experts.vram_hits, experts.uses)},
                 {"uploads", experts.uploads},
                 {"upload_bytes", experts.upload_bytes}});
  }
  return json;
}

std::string Percent(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

}  // namespace

Json SimReport(const SimResult& result, bool has_gpu) {
  SimSpan whole = result.prefill;
  whole.Add(result.warm_up);
  whole.Add(result.decode);
  Json phases = Json::object();
  for (const auto& [name, span] : {std::pair("prefill", &result.prefill),
                                   {"warm-up", &result.warm_up},
                                   {"decode", &result.decode}}) {
    if (span->tokens > 0) phases[name] = SpanJson(*span, has_gpu);
  }
  Json samples = Json::array();
  int64_t tokens = 0;
  for (const SimSample& sample : result.samples) {
    Json& json = samples.emplace_back(SpanJson(sample.span, has_gpu));
    json.update({{"token", tokens += sample.span.tokens},
                 {"prompt", sample.prompt},
                 {"vram_bytes", sample.vram_bytes},
                 {"ram_bytes", sample.ram_bytes},
                 {"spilled_kv_bytes", sample.spilled_kv_bytes}});
  }
  // These are counted as `replay` counts them.
  Json report = {{"decode_tok_s", phases["decode"]["tok_s"]},
                 {"accesses", whole.experts.uses},
                 {"misses", whole.experts.misses},
                 {"evictions", whole.experts.evictions},
                 {"miss_rate", phases["decode"]["miss_rate"]},
                 {"read_bytes", std::llround(whole.time.read_bytes)},
                 {"expert_read_bytes", whole.experts.read_bytes}};
  if (phases.contains("prefill")) report["prefill_tok_s"] = phases["prefill"]["tok_s"];
  report.update({{"phases", phases}, {"samples", samples}});
  return report;
}

Table RunTable(const Json& report) {
  const bool has_gpu = report["machine"].contains("gpu");
  Table table = {{"phase", "tokens", "tok/s", "miss RAM", "read a token", "stall a token"}};
  if (has_gpu) table[0].insert(table[0].end(), {"miss VRAM", "uploaded a token"});
  for (const auto& [name, phase] : report["phases"].items()) {
    const int64_t tokens = phase["tokens"];
    auto& row = table.emplace_back(std::vector<std::string>{
        name, std::to_string(tokens), Speed(phase["tok_s"]), Percent(phase["miss_rate"]),
        FormatSize(phase["read_bytes"].get<int64_t>() / tokens),
        absl::StrFormat("%.2f ms",
                        1e3 * phase.value("stall_seconds", 0.0) / static_cast<double>(tokens))});
    if (has_gpu)
      row.insert(row.end(), {Percent(phase["vram_miss_rate"]),
                             FormatSize(phase["upload_bytes"].get<int64_t>() / tokens)});
  }
  return table;
}

Table FootprintTable(const Json& report) {
  const Json& samples = report["samples"];
  Table table = {{"after tokens", "VRAM", "RAM", "KV on the drive"}};
  // Caches fill early, so the rows are closer there.
  for (size_t i = 0;; i = std::min(3 * i + 1, samples.size() - 1)) {
    const Json& sample = samples[i];
    table.push_back({sample["token"].dump(), FormatSize(sample["vram_bytes"]),
                     FormatSize(sample["ram_bytes"]), FormatSize(sample["spilled_kv_bytes"])});
    if (i + 1 == samples.size()) return table;
  }
}

Table SweepTable(const Json& report, const std::string& along) {
  const std::string heading = along == "ctx"   ? "context"
                              : along == "ram" ? "RAM"
                                               : "VRAM (" + report["sweeps"].value("gpu", "") + ")";
  Table table = {{heading, "bottleneck", "what moves", "decode", "prefill"}};
  for (const Json& point : report["sweeps"][along]) {
    auto& row =
        table.emplace_back(1, along == "ctx" ? point["at"].dump() : FormatSize(point["at"]));
    if (point.contains("decode_tok_s")) {
      row.insert(row.end(), {point["bottleneck"], point["change"], Speed(point["decode_tok_s"]),
                             Speed(point["prefill_tok_s"])});
    } else {
      row.emplace_back("does not fit");
    }
  }
  return table;
}

Table ComparisonTable(const Json& reports) {
  Table table = {{"model", "bottleneck", "size", "VRAM", "RAM", "miss RAM", "decode", "prefill"}};
  for (const Json& report : reports) {
    if (!report["fits"]) {
      table.push_back({report["name"], report["reason"], FormatSize(report["file_bytes"])});
      continue;
    }
    table.push_back(
        {report["name"], report["predicted"]["decode_bottleneck"], FormatSize(report["file_bytes"]),
         FormatSize(report["tiers"]["vram"]["bytes"]), FormatSize(report["tiers"]["ram"]["bytes"]),
         Percent(report["miss_rate"]), Speed(report["decode_tok_s"]),
         Speed(report.value("prefill_tok_s", report["predicted"].value("prefill_tok_s", 0.0)))});
  }
  return table;
}

void PrintSim(const Json& reports) {
  const auto print = [](const Table& table, size_t text_columns) {
    absl::PrintF("\n");
    PrintTable(table, text_columns);
  };
  for (const Json& report : reports) {
    if (!report["fits"]) continue;
    PrintPlan(report);
    absl::PrintF("\nSimulated from cold caches, with nothing read ahead:\n");
    print(RunTable(report), 1);
    print(FootprintTable(report), 0);
    for (const char* along : {"vram", "ram", "ctx"}) {
      if (report.contains("sweeps")) print(SweepTable(report, along), 3);
    }
    if (reports.size() > 1) absl::PrintF("\n\n");
  }
  if (reports.size() > 1) PrintTable(ComparisonTable(reports), 2);
}

}  // namespace tierline
