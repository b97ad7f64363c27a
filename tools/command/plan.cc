#include "io/sizes.h"
#include "tools/command/llama_flags.h"
#include "tools/command/outputs.h"
#include "tools/command/plan_report.h"
#include "tools/command/plan_text.h"

namespace tierline {
namespace {

Json Upgrades(const Scenario& scenario) {
  constexpr int64_t kFirstCardBytes = 12 * kGiB;
  const Setting& now = scenario.setting;
  const int64_t vram =
      now.request.vram_bytes.empty() ? kFirstCardBytes : 2 * now.request.vram_bytes[0];
  Setting more_ram = now;
  more_ram.request.ram_bytes *= 2;
  Setting faster_drive = now;
  DriveRates& drive = faster_drive.hardware.drive;
  drive.bytes_per_second *= 2;
  drive.reads_per_second *= 2;
  Json upgrades = Json::array();
  for (const auto& [what, setting] :
       {std::pair(FormatSize(vram) + " of VRAM", now.WithVram(vram)),
        {FormatSize(more_ram.request.ram_bytes) + " of RAM", more_ram},
        {absl::StrFormat("a drive of %.1f GB/s", drive.bytes_per_second * 1e-9), faster_drive}}) {
    if (const auto outlook = scenario.Best(setting); outlook.ok()) {
      upgrades.push_back({{"what", what},
                          {"decode_tok_s", outlook->decode_tok_s()},
                          {"prefill_tok_s", outlook->prefill_tok_s()}});
    }
  }
  return upgrades;
}

void NoteDownload(Scenario& scenario) {
  std::error_code unknown;
  const auto free = std::filesystem::space(".", unknown).available;
  const int64_t bytes = scenario.planner->footprints().file_bytes;
  if (scenario.model.origin != NamedModel::Origin::kLocal && std::cmp_less(free, bytes)) {
    scenario.notes.push_back(
        absl::StrFormat("The download needs %s, and this folder's drive has %s free.",
                        FormatSize(bytes), FormatSize(static_cast<int64_t>(free))));
  }
}

}  // namespace

absl::Status PlanCommand(const PlanArguments& arguments, bool json) {
  TIERLINE_TRY(CheckMayReplace(arguments.output, "\"tierline-plan\""));
  TIERLINE_ASSIGN(const auto scenario, Scenario::Make(arguments.model, arguments.scenario,
                                                      arguments.prompt.value_or(0)));
  const auto outlook = scenario->Best(scenario->setting);
  if (absl::IsResourceExhausted(outlook.status())) {
    const Json refusal = RefusalReport(*scenario, outlook.status());
    if (json) PrintJson(refusal);
    return OverBudget("%s does not fit. %s", scenario->model.name, refusal.value("reason", ""));
  }
  TIERLINE_TRY(outlook.status());
  NoteDownload(*scenario);
  if (NeedsLlamaFork(scenario->model.manifest))
    scenario->notes.emplace_back(
        "Plain llama.cpp cannot open this file; the flags are for its makers' fork.");
  Json report = PlanReport(*scenario, *outlook);
  report["upgrades"] = Upgrades(*scenario);
  report["llama_cpp"] = LlamaFlags(*scenario, *outlook);
  if (!arguments.output.empty()) TIERLINE_TRY(WriteWhole(arguments.output, JsonText(report)));
  (json ? PrintJson : PrintPlan)(report);
  return absl::OkStatus();
}

}  // namespace tierline
