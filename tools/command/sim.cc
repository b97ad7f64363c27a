#include "tools/command/outputs.h"
#include "tools/command/plan_report.h"
#include "tools/command/sim_page.h"
#include "tools/command/sim_report.h"
#include "tools/command/sweeps.h"

namespace tierline {
namespace {

constexpr int64_t kDefaultTokens = 1024;

absl::Status SimPolicy(const SimArguments& arguments, bool json) {
  TIERLINE_ASSIGN(const Trace trace, Trace::Read(arguments.scenario.trace));
  const TraceCounts counts = SimulateTrace(trace, arguments.pool, arguments.policy);
  const double rate = static_cast<double>(counts.misses) / static_cast<double>(counts.accesses);
  if (json) {
    PrintJson({{"slots", counts.slots},
               {"accesses", counts.accesses},
               {"misses", counts.misses},
               {"miss_rate", rate}});
  } else {
    absl::PrintF(
        "With room for %d of %d experts, %d of %d accesses missed: %.1f%%.\n"
        "The first %d of the %d tokens only warmed the pool.\n",
        counts.slots, trace.layers * trace.experts, counts.misses, counts.accesses, 100 * rate,
        trace.tokens / 3, trace.tokens);
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> SimModel(const std::string& model, const SimArguments& arguments) {
  TIERLINE_ASSIGN(const auto scenario, Scenario::Make(model, arguments.scenario, arguments.prompt));
  const Setting& setting = scenario->setting;
  const auto outlook = scenario->Best(setting);
  if (absl::IsResourceExhausted(outlook.status()))
    return RefusalReport(*scenario, outlook.status());
  TIERLINE_TRY(outlook.status());
  const int64_t usual = scenario->trace
                            ? scenario->trace->tokens / setting.usage.sequences - arguments.prompt
                            : kDefaultTokens;
  const SimWorkload workload{
      arguments.prompt, arguments.tokens.value_or(std::max<int64_t>(usual, 1)), arguments.seed};
  ProgressLine line("simulating");
  TIERLINE_ASSIGN(const SimResult result,
                  Simulate(*scenario->planner, *outlook, setting.usage, setting.hardware, workload,
                           [&](int64_t done, int64_t total) { line.Update(done, total); }));
  Json report = PlanReport(*scenario, *outlook);
  report.update(SimReport(result, !setting.request.vram_bytes.empty()));
  if (arguments.sweep || !arguments.html.empty()) report["sweeps"] = Sweeps(*scenario);
  return report;
}

}  // namespace

absl::Status Sim(const SimArguments& arguments, bool json) {
  if (arguments.models.empty()) return SimPolicy(arguments, json);
  TIERLINE_TRY(CheckMayReplace(arguments.html, kPageMark));
  Json reports = Json::array();
  bool any_fits = false;
  for (const std::string& model : arguments.models) {
    TIERLINE_ASSIGN(reports.emplace_back(), SimModel(model, arguments));
    any_fits |= reports.back()["fits"].get<bool>();
  }
  if (json) PrintJson(reports.size() == 1 ? reports[0] : Json{{"models", reports}});
  if (!any_fits)
    return OverBudget("%s does not fit. %s", reports[0].value("name", ""),
                      reports[0].value("reason", ""));
  if (!arguments.html.empty()) TIERLINE_TRY(WriteWhole(arguments.html, SimPage(reports)));
  if (json) return absl::OkStatus();
  for (Json& report : reports) {
    if (!arguments.sweep) report.erase("sweeps");
  }
  PrintSim(reports);
  return absl::OkStatus();
}

}  // namespace tierline
