#include <absl/strings/str_join.h>

#include <set>

#include "io/manifest.h"
#include "io/sizes.h"
#include "tools/command/commands.h"
#include "tools/command/named_model.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

double BitsPerWeight(int64_t bytes, int64_t parameters) {
  return parameters > 0 ? 8.0 * static_cast<double>(bytes) / static_cast<double>(parameters) : 0;
}

Json TotalsJson(const ClassTotals& totals) {
  return {{"bytes", totals.bytes},
          {"parameters", totals.parameters},
          {"bits_per_weight", BitsPerWeight(totals.bytes, totals.parameters)},
          {"bytes_per_token", totals.bytes_per_token}};
}

Json Ledger(const Manifest& manifest, bool with_weights) {
  const auto totals = manifest.Totals();
  PerClass<std::set<std::string_view>> types;
  PerClass<int64_t> code_bytes{};
  Json weights = Json::array();
  for (const Weight& weight : manifest.weights) {
    types[weight.kind()].insert(weight.codec->name);
    for (const StoredMatrix& matrix : weight.matrices)
      code_bytes[weight.kind()] += matrix.parts[0].bytes;
    if (!with_weights) continue;
    weights.push_back({{"name", weight.name},
                       {"class", ClassName(weight.kind())},
                       {"type", weight.codec->name},
                       {"count", weight.count()},
                       {"rows", weight.rows},
                       {"cols", weight.cols},
                       {"bytes", weight.file_bytes}});
  }
  Json ledger = {
      {"architecture", manifest.metadata.architecture()},
      {"synthetic", manifest.metadata.Find(kSyntheticKey) != nullptr},
      {"files", manifest.files.size()},
      {"tensors", manifest.tensor_count},
      {"layers", manifest.layer_count},
      {"experts",
       manifest.expert_layers.empty() ? 0 : manifest.expert_layers.begin()->second.count},
      {"experts_used", manifest.experts_used}};
  ClassTotals sum;
  for (const WeightClass kind : kAllClasses) {
    Json& entry = ledger["classes"][ClassName(kind)] = TotalsJson(totals[kind]);
    entry["code_bits_per_weight"] = BitsPerWeight(code_bytes[kind], totals[kind].parameters);
    entry["types"] = types[kind];
    sum = {sum.bytes + totals[kind].bytes, sum.parameters + totals[kind].parameters,
           sum.bytes_per_token + totals[kind].bytes_per_token};
  }
  ledger["total"] = TotalsJson(sum);
  if (with_weights) ledger["weights"] = weights;
  return ledger;
}

void PrintLedger(const Json& ledger) {
  const std::string architecture = ledger["architecture"];
  absl::PrintF("%s: %d layers, %d tensors in %d file%s",
               architecture.empty() ? "unknown architecture" : Printable(architecture),
               ledger.value("layers", 0), ledger.value("tensors", 0), ledger.value("files", 0),
               ledger["files"] == 1 ? "" : "s");
  if (ledger["experts"] > 0) absl::PrintF(", %d experts a layer", ledger.value("experts", 0));
  if (ledger["experts_used"] > 0) absl::PrintF(" (%d used)", ledger.value("experts_used", 0));
  absl::PrintF("%s\n\n", ledger["synthetic"] ? ", random weights" : "");

  Table table = {{"class", "types", "size", "bytes", "bits/weight", "read per token"}};
  const auto add = [&](const std::string& name, const Json& entry) {
    if (entry["bytes"] == 0) return;
    table.push_back({name, absl::StrJoin(entry.value("types", std::vector<std::string>()), " "),
                     FormatSize(entry["bytes"]), entry["bytes"].dump(),
                     absl::StrFormat("%.3f", entry.value("bits_per_weight", 0.0)),
                     FormatSize(entry["bytes_per_token"])});
  };
  for (const auto& [name, entry] : ledger["classes"].items()) add(name, entry);
  add("total", ledger["total"]);
  PrintTable(table, 2);
  if (!ledger.contains("weights")) return;

  table = {{"weight", "class", "type", "count", "rows", "cols", "bytes"}};
  for (const Json& weight : ledger["weights"]) {
    auto& row = table.emplace_back();
    for (const Json& cell : weight)
      row.push_back(cell.is_string() ? Printable(cell.get<std::string>()) : cell.dump());
  }
  absl::PrintF("\n");
  PrintTable(table, 3);
}

}  // namespace

absl::Status Inspect(const InspectArguments& arguments, bool json) {
  TIERLINE_ASSIGN(const NamedModel model, NamedModel::Open(arguments.model, arguments.table));
  (json ? PrintJson : PrintLedger)(Ledger(model.manifest, arguments.weights));
  return absl::OkStatus();
}

}  // namespace tierline
