#include "placement/plan_file.h"

#include <absl/strings/numbers.h>

namespace tierline {
namespace {

constexpr const char* kPlanFormat = "tierline-plan";
constexpr int kPlanVersion = 1;

// None names a file, so that a plan from a stranger cannot.
constexpr std::array kOptions = {"ram",          "host-ram", "kv-ram",  "vram",
                                 "host-vram",    "kv-vram",  "threads", "activations",
                                 "reproducible", "form",     "pin"};

absl::Status ReadOptions(const FileJson& json, PlanFile& plan) {
  JsonFields fields(json, "options");
  for (const char* key : kOptions) {
    const FileJson* values = fields.Take(key);
    if (values == nullptr) continue;
    // A single value iterates as itself.
    for (const FileJson& value : *values) {
      if (value.is_structured()) return BadFile("option '%s' must be text or a number", key);
      plan.options.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump());
    }
  }
  return fields.Finish();
}

absl::Status ReadChoices(const FileJson& json, Choices& choices) {
  JsonFields fields(json, "choices");
  fields.Count("chunk_tokens", choices.chunk_tokens, 1, kMaxChunkItems);
  for (const WeightClass kind : kAllClasses) {
    const FileJson* own = fields.Take(std::string(ClassName(kind)));
    if (own == nullptr) continue;
    JsonFields of_class(*own, std::string(ClassName(kind)));
    std::string tier = "vram";
    of_class.Text("highest", tier);
    of_class.Count("unpacked_eighths", choices.unpacked[kind], 0, Choices::kSteps);
    TIERLINE_TRY(of_class.Finish());
    const auto parsed = ParseTier(tier);
    if (!parsed) return BadFile("a tier is vram, ram or nvme, not '%s'", Printable(tier));
    choices.highest[kind] = *parsed;
  }
  return fields.Finish();
}

absl::Status Fill(const FileJson& json, PlanFile& plan) {
  for (const char* key : {"format", "version", "model", "options", "choices"}) {
    if (!json.contains(key)) return BadFile("it is not a plan: it has no '%s'", key);
  }
  JsonFields model(json["model"], "model");
  std::string layout;
  model.Text("name", plan.model_name);
  model.Text("layout", layout);
  TIERLINE_TRY(model.Finish());
  if (!absl::SimpleHexAtoi(layout, &plan.model_layout))
    return BadFile("its model's layout is damaged");
  TIERLINE_TRY(ReadOptions(json["options"], plan));
  return ReadChoices(json["choices"], plan.choices);
}

}  // namespace

absl::StatusOr<PlanFile> PlanFile::Read(const std::filesystem::path& path) {
  TIERLINE_ASSIGN(const FileJson json, ReadOwnJson(path, kPlanFormat, kPlanVersion));
  PlanFile plan;
  TIERLINE_TRY(WithContext(path.string(), Fill(json, plan)));
  return plan;
}

Json PlanFile::ToJson() const {
  Json json = {
      {"format", kPlanFormat},
      {"version", kPlanVersion},
      {"model", {{"name", model_name}, {"layout", absl::StrFormat("%016x", model_layout)}}},
      {"options", Json::object()},
      {"choices", {{"chunk_tokens", choices.chunk_tokens}}}};
  for (const auto& [key, value] : options) {
    if (key == "pin") {
      json["options"][key].push_back(value);
    } else {
      json["options"][key] = value;
    }
  }
  for (const WeightClass kind : kAllClasses) {
    json["choices"][ClassName(kind)] = {{"highest", TierName(choices.highest[kind])},
                                        {"unpacked_eighths", choices.unpacked[kind]}};
  }
  return json;
}

}  // namespace tierline
