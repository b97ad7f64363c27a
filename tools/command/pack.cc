#include "tools/pack/pack.h"

#include "io/sizes.h"
#include "tools/command/commands.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

Json Summary(const Recipe& recipe) {
  Json classes = Json::object();
  for (const Encoding& encoding : recipe.encodings) {
    Json& entry = classes[std::string(ClassName(encoding.source->kind()))];
    const auto add = [&](const char* key, int64_t amount) {
      entry[key] = entry.value(key, int64_t{0}) + amount;
    };
    const int64_t count = encoding.source->count();
    entry["type"] = encoding.type->name;
    add("matrices", count);
    add("calibrated", encoding.calibrated ? count : 0);
    add("weights", count * encoding.shape.rows * encoding.shape.cols);
    add("bytes", encoding.scales_tensor >= 0 ? 4 * encoding.shape.cols : 0);
    for (int part = 0; part < encoding.type->part_count(); ++part)
      add("bytes", count * encoding.type->PartBytes(part, encoding.shape));
  }
  Json kept = Json::array();
  for (const Kept& each : recipe.kept)
    kept.push_back({{"name", each.name}, {"reason", each.reason}});
  return {{"bytes", recipe.layout.file_bytes}, {"classes", classes}, {"kept", kept}};
}

void Print(const Json& classes, const std::vector<Kept>& kept) {
  Table table = {{"class", "type", "matrices", "calibrated", "size", "bits/weight"}};
  for (const auto& [name, entry] : classes.items()) {
    const int64_t bytes = entry["bytes"];
    table.push_back({name, entry["type"], entry["matrices"].dump(), entry["calibrated"].dump(),
                     FormatSize(bytes),
                     absl::StrFormat("%.3f", Ratio(8 * bytes, entry["weights"]))});
  }
  PrintTable(table, 2);
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const Kept& each : kept) by_reason[each.reason].push_back(each.name);
  for (const auto& [reason, names] : by_reason)
    absl::PrintF("Kept %d as they are, such as '%s': %s\n", names.size(), Printable(names[0]),
                 reason);
  std::fflush(stdout);
}

}  // namespace

absl::Status Pack(const PackSettings& settings, bool json) {
  namespace fs = std::filesystem;
  // Hours of work, or a download, may be there.
  if (fs::exists(settings.output) &&
      !(fs::is_regular_file(settings.output) && fs::is_empty(settings.output)))
    return BadArgument("%s exists; remove it, or choose another name", settings.output.string());
  TIERLINE_ASSIGN(const Recipe recipe, Recipe::For(settings));
  Json summary = Summary(recipe);
  if (!json) Print(summary["classes"], recipe.kept);

  const Stopwatch watch;
  const auto write = [&] {
    ProgressLine line("packing " + settings.output.string());
    return WritePacked(recipe, settings,
                       [&](int64_t done, int64_t total) { line.Update(done, total); });
  };
  TIERLINE_ASSIGN(const PackRun run, write());
  summary.update({{"file", settings.output.string()},
                  {"threads", run.threads},
                  {"share_resumed", run.share_resumed},
                  {"seconds", watch.seconds()}});
  if (json) {
    PrintJson(summary);
  } else {
    absl::PrintF("%s: %s, in %.1f s on %d threads%s\n", settings.output.string(),
                 FormatSize(recipe.layout.file_bytes), watch.seconds(), run.threads,
                 run.share_resumed > 0
                     ? absl::StrFormat(", after an earlier run's %.0f%%", 100 * run.share_resumed)
                     : "");
  }
  return absl::OkStatus();
}

}  // namespace tierline
