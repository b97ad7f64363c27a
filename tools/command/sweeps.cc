#include "tools/command/sweeps.h"

#include <absl/strings/str_join.h>

#include <set>

#include "io/sizes.h"
#include "tools/command/plan_report.h"

namespace tierline {
namespace {

// Powers of two and the halves between, until one is at least `last`.
std::set<int64_t> Steps(int64_t first, int64_t last) {
  std::set<int64_t> steps = {first};
  for (int64_t power = first; *steps.rbegin() < last; power *= 2)
    steps.insert({power * 3 / 2, 2 * power});
  return steps;
}

Json Sweep(const Scenario& scenario, const std::set<int64_t>& values,
           absl::FunctionRef<Setting(int64_t)> setting_at) {
  Json points = Json::array();
  std::map<std::string, std::string> before;
  for (const int64_t value : values) {
    Json& point = points.emplace_back(Json{{"at", value}});
    const auto outlook = scenario.Best(setting_at(value));
    if (!outlook.ok()) continue;
    auto homes = HomesOf(scenario, *outlook);
    std::map<std::string, std::vector<std::string>> moved;
    for (const auto& [name, home] : homes) {
      if (before.contains(name) && before[name] != home) moved[home].push_back(name);
    }
    std::vector<std::string> changes;
    changes.reserve(moved.size());
    for (const auto& [home, names] : moved)
      changes.push_back(absl::StrJoin(names, ", ") + " in " + home);
    point.update({{"decode_tok_s", outlook->decode_tok_s()},
                  {"prefill_tok_s", outlook->prefill_tok_s()},
                  {"bottleneck", LimitName(outlook->decode.bottleneck())},
                  {"change", absl::StrJoin(changes, "; ")}});
    before = std::move(homes);
  }
  return points;
}

}  // namespace

Json Sweeps(const Scenario& scenario) {
  const Setting& now = scenario.setting;
  const Footprints& footprints = scenario.planner->footprints();
  const int64_t weights = footprints.file_bytes - footprints.totals[WeightClass::kTable].bytes;
  const auto budgets = [&](int64_t given) {
    const auto first = std::bit_floor(static_cast<uint64_t>(std::max(weights / 16, 32 * kMiB)));
    std::set<int64_t> steps = Steps(static_cast<int64_t>(first), weights * 5 / 4);
    steps.insert(given);
    return steps;
  };
  const Metadata& metadata = scenario.model.manifest.metadata;
  const int64_t longest = std::clamp<int64_t>(
      metadata.Integer(metadata.ModelKey("context_length")).value_or(0), 4096, kMostContext);
  std::set<int64_t> contexts = {longest};
  for (int64_t context = 1024; context < longest; context *= 2) contexts.insert(context);
  if (now.usage.context > 0) contexts.insert(now.usage.context);

  // One card for all sizes, so that only the budget changes.
  Setting with_card = now;
  with_card.hardware = now.WithVram(12 * kGiB).hardware;
  std::set<int64_t> vram = budgets(now.request.vram_bytes.empty() ? 0 : now.request.vram_bytes[0]);
  vram.insert(0);
  return {{"gpu", Printable(with_card.hardware.gpu.name)},
          {"vram", Sweep(scenario, vram, [&](int64_t bytes) { return with_card.WithVram(bytes); })},
          {"ram", Sweep(scenario, budgets(now.request.ram_bytes),
                        [&](int64_t bytes) {
                          Setting changed = now;
                          changed.request.ram_bytes = bytes;
                          return changed;
                        })},
          {"ctx", Sweep(scenario, contexts, [&](int64_t tokens) {
             Setting changed = now;
             changed.usage.context = tokens;
             return changed;
           })}};
}

}  // namespace tierline
