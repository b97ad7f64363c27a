#include "tools/command/plan_report.h"

#include <absl/strings/str_join.h>

#include "io/fingerprint.h"
#include "io/sizes.h"
#include "placement/plan_file.h"

namespace tierline {
namespace {

// Factors that hold most of the measured speeds. docs/planning.md has the errors.
constexpr std::array kMeasuredRange = {0.8, 1.2};
constexpr std::array kCatalogueRange = {0.6, 1.35};

Json Row(int64_t bytes, int64_t vram, int64_t ram, int64_t nvme, std::string_view form = "",
         std::string_view processor = "") {
  return {{"bytes", bytes},     {"vram_bytes", vram}, {"ram_bytes", ram},
          {"nvme_bytes", nvme}, {"form", form},       {"processor", processor}};
}

Json ClassRow(const Footprints& footprints, const Plan& plan, WeightClass kind) {
  const Manifest& manifest = footprints.manifest;
  int64_t on_drive = 0;
  std::array<bool, 2> forms{};
  std::array<bool, 2> processors{};
  for (size_t id = 0; id < manifest.weights.size(); ++id) {
    const Weight& weight = manifest.weights[id];
    if (weight.kind() != kind) continue;
    const WeightPlan& own = plan.weights[id];
    const bool in_vram = plan.vram.resident[id];
    const bool uploaded = kind == WeightClass::kExpert && plan.vram.HomeOf(weight.place.layer) >= 0;
    if (!in_vram && own.resident_rows < weight.rows)
      on_drive += weight.file_bytes - weight.file_bytes / weight.rows * own.resident_rows;
    if (own.unpacked || footprints.weights[id].unpacked_bytes > 0)
      forms[own.unpacked ? 1 : 0] = true;
    processors[0] |= in_vram || uploaded;
    processors[1] |= !in_vram && (!uploaded || (!plan.request.reproducible &&
                                                footprints.layers.at(weight.place.layer).roles));
  }
  int64_t vram = plan.vram.resident_bytes[kind];
  int64_t ram = plan.resident_bytes[kind];
  if (kind == WeightClass::kExpert) {
    for (const GpuPlan& gpu : plan.vram.gpus) vram += gpu.cache_bytes;
    if (plan.CachesExperts(manifest)) ram += plan.cache_bytes;
  }
  return Row(footprints.totals[kind].bytes, vram, ram, on_drive,
             !forms[1]  ? "packed"
             : forms[0] ? "partly unpacked"
                        : "unpacked",
             kind == WeightClass::kSmall ? "host"
             : !processors[0]            ? "CPU"
             : processors[1]             ? "GPU and CPU"
                                         : "GPU");
}

// Its rows add up to the tiers.
Json Ledger(const Scenario& scenario, const Outlook& outlook) {
  const Footprints& footprints = scenario.planner->footprints();
  const Plan& plan = outlook.plan;
  const PlanRequest& request = plan.request;
  const KvPlan& kv = outlook.kv;
  const bool has_gpu = !plan.vram.gpus.empty();
  Json rows;
  for (const WeightClass kind : kAllClasses)
    rows[ClassName(kind)] = ClassRow(footprints, plan, kind);
  const Usage& usage = scenario.setting.usage;
  const auto beside_compute = [&](int64_t bytes) {
    return Row(bytes, has_gpu ? bytes : 0, has_gpu ? 0 : bytes, 0, "", "host");
  };
  rows["kv"] = Row(kv.bytes, kv.vram_bytes, request.kv_ram_bytes, kv.bytes - kv.ram_bytes,
                   usage.kv_type->name, "host");
  rows["state"] = beside_compute(kv.host_bytes() - kv.draft_bytes);
  rows["draft"] = beside_compute(kv.draft_bytes + (usage.draft ? usage.draft->held_bytes : 0));

  // Only leases touch a cache that no layer needs.
  int64_t ram =
      plan.total_bytes() - (plan.CachesExperts(footprints.manifest) ? 0 : plan.cache_bytes);
  int64_t vram = 0;
  for (const GpuPlan& gpu : plan.vram.gpus) vram += gpu.total_bytes();
  int64_t host_ram = request.host_bytes;
  int64_t host_vram = has_gpu ? request.host_vram_bytes : 0;
  for (const auto& [name, row] : rows.items()) {
    const bool hosts = name == "state" || name == "draft";
    (hosts ? host_ram : ram) -= row["ram_bytes"].get<int64_t>();
    (hosts ? host_vram : vram) -= row["vram_bytes"].get<int64_t>();
  }
  rows["buffers"] = Row(0, vram, ram, 0);
  rows["host"] = Row(0, host_vram, host_ram, 0);
  return rows;
}

Json Tiers(const Json& ledger, const PlanRequest& request) {
  Json tiers;
  for (const std::string tier : {"vram", "ram", "nvme"}) {
    int64_t bytes = 0;
    for (const Json& row : ledger) bytes += row[tier + "_bytes"].get<int64_t>();
    tiers[tier]["bytes"] = bytes;
  }
  tiers["vram"]["budget_bytes"] = std::reduce(request.vram_bytes.begin(), request.vram_bytes.end());
  tiers["ram"]["budget_bytes"] = request.ram_bytes;
  return tiers;
}

Json Predicted(const Hardware& hardware, const Outlook& outlook) {
  Json predicted;
  const auto add = [&](const std::string& name, const PassTime& time, double tokens) {
    const bool measured = hardware.cpu.measured && outlook.plan.vram.gpus.empty() &&
                          (hardware.drive.measured || time[Limit::kDrive] < 0.05 * time.total());
    const auto [low, high] = measured ? kMeasuredRange : kCatalogueRange;
    const double speed = tokens / time.total();
    predicted[name + "_tok_s"] = speed;
    predicted[name + "_range"] = {
        low * speed, std::max(speed, std::min(high * speed, tokens / time.least(hardware)))};
    predicted[name + "_bottleneck"] = LimitName(time.bottleneck());
    for (const Limit limit : kAllLimits)
      predicted[name + "_shares"][LimitName(limit)] = time[limit] / time.total();
  };
  add("decode", outlook.decode, outlook.decode_tokens);
  add("prefill", outlook.prefill, outlook.prefill_tokens);
  predicted.update({{"read_bytes_per_token", outlook.decode.read_bytes / outlook.decode_tokens},
                    {"upload_bytes_per_token", outlook.decode.upload_bytes / outlook.decode_tokens},
                    {"cached_in_vram", outlook.cached_in_vram},
                    {"cached_in_ram", outlook.cached_in_ram},
                    {"vram_miss_rate", outlook.vram_miss_rate},
                    {"miss_rate", outlook.ram_miss_rate}});
  return predicted;
}

PlanFile FileOf(const Scenario& scenario, const PlanRequest& request) {
  PlanFile file{
      scenario.model.name, LayoutFingerprint(scenario.model.manifest), {}, request.choices};
  const bool has_gpu = !request.vram_bytes.empty();
  file.options = {
      {"ram", std::to_string(request.ram_bytes)},
      {"host-ram", std::to_string(request.host_bytes)},
      {"kv-ram", std::to_string(request.kv_ram_bytes)},
      {"vram", has_gpu ? absl::StrJoin(request.vram_bytes, "+") : "0"},
      {"host-vram", std::to_string(request.host_vram_bytes)},
      {"kv-vram", std::to_string(request.kv_vram_bytes)},
      {"activations", request.arithmetic.exact ? "exact" : "int8"},
      {"form", std::array{"auto", "packed", "unpacked"}[static_cast<size_t>(request.form)]},
      {"reproducible", request.reproducible ? "yes" : "no"}};
  if (scenario.threads_given) file.options.emplace_back("threads", std::to_string(request.threads));
  for (const WeightClass kind : kAllClasses) {
    if (const auto tier = request.pinned[kind])
      file.options.emplace_back("pin", absl::StrFormat("%s=%s", ClassName(kind), TierName(*tier)));
  }
  return file;
}

Json Circumstances(const Scenario& scenario) {
  const auto& [hardware, request, usage, host_vram, driver] = scenario.setting;
  const auto part = [](const auto& rates) {
    return Json{{"name", Printable(rates.name)},
                {"measured", rates.measured},
                {"gb_s", rates.bytes_per_second * 1e-9}};
  };
  Json json = {{"name", scenario.model.name},
               {"file_bytes", scenario.planner->footprints().file_bytes},
               {"machine",
                {{"cpu", part(hardware.cpu)},
                 {"drive", part(hardware.drive)},
                 {"threads", request.threads}}},
               {"usage",
                {{"ctx", usage.context},
                 {"sequences", usage.sequences},
                 {"prompt", usage.prompt},
                 {"routing", usage.trace != nullptr ? "recorded" : "generated"}}},
               {"notes", scenario.notes}};
  if (!request.vram_bytes.empty()) json["machine"]["gpu"] = part(hardware.gpu);
  if (usage.draft)
    json["usage"]["draft"] = {{"tokens", usage.draft->tokens},
                              {"tokens_per_pass", usage.draft->tokens_per_pass()}};
  return json;
}

}  // namespace

Json PlanReport(const Scenario& scenario, const Outlook& outlook) {
  Json report = FileOf(scenario, outlook.plan.request).ToJson();
  report["fits"] = true;
  report.update(Circumstances(scenario));
  const Json ledger = Ledger(scenario, outlook);
  const Attention& attention = scenario.planner->attention();
  const KvPlan& kv = outlook.kv;
  report.update({{"classes", ledger},
                 {"tiers", Tiers(ledger, outlook.plan.request)},
                 {"kv",
                  {{"attention", attention.kind},
                   {"known", attention.certainty == Attention::Certainty::kKnown},
                   {"bytes_per_token", kv.bytes_per_token},
                   {"indexer_bytes_per_token", kv.indexer_bytes_per_token},
                   {"bytes", kv.bytes},
                   {"window_bytes", kv.window_bytes},
                   {"indexer_bytes", kv.indexer_bytes},
                   {"state_bytes", kv.state_bytes},
                   {"draft_bytes", kv.draft_bytes}}},
                 {"prefill_chunk", outlook.plan.chunk_tokens},
                 {"predicted", Predicted(scenario.setting.hardware, outlook)}});
  return report;
}

Json RefusalReport(const Scenario& scenario, const absl::Status& refusal) {
  Json report = {{"fits", false}, {"reason", std::string(refusal.message())}};
  report.update(Circumstances(scenario));
  const auto& [hardware, request, usage, host_vram, driver] = scenario.setting;
  const auto least = scenario.planner->Least(request, usage, hardware);
  if (!least.ok()) return report;
  std::vector<std::string> lacks;
  const auto check = [&](const char* tier, const char* shown, int64_t given, int64_t needed) {
    report["least"][absl::StrFormat("%s_bytes", tier)] = needed;
    if (given >= needed) return;
    report["short"].push_back(tier);
    lacks.push_back(absl::StrFormat("%s is %s short: the least that would do is --%s %dM", shown,
                                    FormatSize(needed - given), tier, needed / kMiB));
  };
  for (size_t gpu = request.vram_bytes.size(); gpu-- > 0;) {
    // The host's default share grows with the budget.
    const int64_t own = least->vram_bytes[gpu] - request.host_vram_bytes;
    check("vram", "VRAM", request.vram_bytes[gpu],
          gpu > 0 || host_vram ? least->vram_bytes[gpu]
                               : RoundUp(own + std::min(kGiB, own / 7), kMiB) + kMiB);
  }
  check("ram", "RAM", request.ram_bytes, least->ram_bytes);
  if (!lacks.empty()) report["reason"] = absl::StrJoin(lacks, "; ");
  return report;
}

std::map<std::string, std::string> HomesOf(const Scenario& scenario, const Outlook& outlook) {
  std::map<std::string, std::string> homes;
  const Json ledger = Ledger(scenario, outlook);
  for (const auto& [name, row] : ledger.items()) {
    std::vector<std::string> tiers;
    for (const auto& [key, tier] :
         {std::pair("vram_bytes", "VRAM"), {"ram_bytes", "RAM"}, {"nvme_bytes", "drive"}}) {
      // Scales and buffers are no home.
      if (row[key].get<int64_t>() > row["bytes"].get<int64_t>() / 20) tiers.emplace_back(tier);
    }
    if (row["bytes"] > 0) homes[name] = absl::StrJoin(tiers, " and ");
  }
  return homes;
}

}  // namespace tierline
