#include "tools/command/sim_page.h"

#include <absl/strings/str_join.h>

#include "io/sizes.h"
#include "tools/command/plan_text.h"
#include "tools/command/sim_report.h"
#include "tools/command/svg_chart.h"

namespace tierline {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1b2330; --soft: #5b6676; --rule: #dde2ea; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ef; --soft: #9aa5b5; --rule: #323a47; --paper: #14181f }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 1180px; margin: 24px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 } h2 { font-size: 19px; margin: 28px 0 2px }
p { margin: 4px 0; color: var(--soft) } p b { color: var(--ink) } summary { cursor: pointer }
.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(320px, 100%), 1fr)); gap: 4px 28px }
@media (min-width: 1100px) { .ledger { grid-template-columns: 7fr 4fr } }
.table { overflow-x: auto; margin: 12px 0 }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 8px; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--rule) }
th { color: var(--soft); font-weight: 600 } .text { text-align: left }
figure { margin: 12px 0 0; max-width: 580px } figcaption { font-weight: 600 }
svg text { fill: var(--soft); font-size: 13px } .grid { stroke: var(--rule) }
polyline { fill: none; stroke: currentColor; stroke-width: 2.2; stroke-linejoin: round }
circle { fill: transparent } circle:hover { fill: currentColor }
circle.marked { fill: var(--paper); stroke: currentColor; stroke-width: 2 }
.legend span { margin-right: 14px; font-size: 13px } .legend span::before { content: "\25CF  " }
.c0 { color: #2a76d2 } .c1 { color: #d96a12 } .c2 { color: #1d9468 } .c3 { color: #a558c9 } .c4 { color: #cf4668 }
)";

constexpr auto kGibibyte = static_cast<double>(kGiB);

std::string TableHtml(const Table& table, size_t text_columns) {
  std::string html = R"(<div class="table"><table>)";
  for (const auto& row : table) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&html, "<%1$s%2$s>%3$s</%1$s>", &row == table.data() ? "th" : "td",
                            i < text_columns ? R"( class="text")" : "", EscapeHtml(row[i]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string SweepChart(const Json& reports, const std::string& along, const std::string& label) {
  Chart chart{"Decode tok/s against " + label,
              along == "ctx" ? "Context, in 1,024s of tokens" : label + ", GiB", true};
  for (const Json& report : reports) {
    if (!report.contains("sweeps")) continue;
    ChartLine& line = chart.lines.emplace_back(ChartLine{report["name"]});
    if (along == "vram")
      chart.x_label = "VRAM, GiB, at the rates of an " + report["sweeps"].value("gpu", "");
    for (const Json& point : report["sweeps"][along]) {
      if (!point.contains("decode_tok_s")) continue;
      const std::string change = point["change"];
      line.points.push_back(
          {point.value("at", 0.0) / (along == "ctx" ? 1024 : kGibibyte), point["decode_tok_s"],
           absl::StrFormat("%s tok/s; bottleneck: %s. %s", Speed(point["decode_tok_s"]),
                           point.value("bottleneck", ""), change),
           !change.empty()});
    }
  }
  return chart.Html();
}

// A line for each of `fields` that the samples have, and that is ever above 0.
std::string TimeChart(const Json& report, const std::string& title,
                      std::initializer_list<std::pair<const char*, const char*>> fields,
                      double unit, bool from_start) {
  Chart chart{title, "Tokens"};
  for (const auto& [field, name] : fields) {
    ChartLine line{name};
    for (const Json& sample : report["samples"]) {
      const double value = sample.value(field, 0.0) / unit;
      if (from_start || sample["token"] > 0)
        line.points.push_back({sample["token"], value, absl::StrFormat("%s: %.3g", name, value)});
    }
    if (std::ranges::any_of(line.points, [](const ChartPoint& point) { return point.y > 0; }))
      chart.lines.push_back(std::move(line));
  }
  return chart.Html();
}

std::string ModelHtml(const Json& report) {
  std::string html =
      absl::StrFormat("<section><h2>%s, %s</h2>", EscapeHtml(report.value("name", "")),
                      FormatSize(report["file_bytes"]));
  if (!report["fits"])
    return html + "<p>Does not fit. " + EscapeHtml(report.value("reason", "")) + "</p></section>\n";
  absl::StrAppendFormat(&html, "<p>Decode <b>%s</b>: %s. Prefill <b>%s</b>: %s.</p>\n",
                        SpeedWithRange(report, "decode"), Bottleneck(report, "decode"),
                        SpeedWithRange(report, "prefill"), Bottleneck(report, "prefill"));
  html +=
      R"(<div class="row ledger">)" + TableHtml(LedgerTable(report), 3) +
      TimeChart(
          report, "Footprint by tier, GiB",
          {{"vram_bytes", "VRAM"}, {"ram_bytes", "RAM"}, {"spilled_kv_bytes", "KV on the drive"}},
          kGibibyte, true) +
      TableHtml(RunTable(report), 1) +
      TimeChart(report, "Uses of experts that miss, %",
                {{"vram_miss_rate", "VRAM"}, {"miss_rate", "RAM"}}, 0.01, false) +
      "</div><details><summary>The sweeps in figures</summary>";
  for (const char* along : {"vram", "ram", "ctx"}) html += TableHtml(SweepTable(report, along), 3);
  html += "</details>";
  for (const Json& note : report["notes"])
    html += "<p>" + EscapeHtml(note.get<std::string>()) + "</p>";
  return html + "</section>\n";
}

}  // namespace

std::string SimPage(const Json& reports) {
  const Json& first = *std::find_if(reports.begin(), reports.end(),
                                    [](const Json& report) { return report["fits"] == true; });
  std::vector<std::string> names;
  for (const Json& report : reports) names.push_back(report["name"]);
  std::string html = absl::StrFormat(
      R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">%1$s
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>%2$s</title><style>%3$s</style></head><body>
<h1>%2$s</h1><p>%4$s</p><p>Simulated, not measured: %5$s. A ring marks where a class changes tier.</p>
)",
      kPageMark, EscapeHtml(absl::StrJoin(names, ", ")), kStyle, EscapeHtml(MachineLine(first)),
      EscapeHtml(UsageLine(first)));
  html += R"(<div class="row">)" + SweepChart(reports, "vram", "VRAM") +
          SweepChart(reports, "ram", "RAM") + SweepChart(reports, "ctx", "context") + "</div>\n";
  if (reports.size() > 1) html += TableHtml(ComparisonTable(reports), 2);
  for (const Json& report : reports) html += ModelHtml(report);
  return html + "</body></html>\n";
}

}  // namespace tierline
