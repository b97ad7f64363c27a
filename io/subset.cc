#include "io/subset.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

namespace tierline {

absl::StatusOr<Interval> Interval::Parse(std::string_view text) {
  const std::vector<std::string> ends = absl::StrSplit(std::string(text), '-');
  Interval range;
  if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &range.first) ||
      !absl::SimpleAtoi(ends.back(), &range.last) || range.last < range.first)
    return BadArgument("'%s' is not a range such as 0-23", Printable(text));
  return range;
}

std::vector<std::string> SplitAtCommas(std::string_view text) {
  std::vector<std::string> items = absl::StrSplit(std::string(text), ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

absl::StatusOr<PerClass<bool>> ParseClasses(std::string_view text) {
  PerClass<bool> chosen{};
  for (const std::string& typed : SplitAtCommas(text)) {
    const std::string name = absl::AsciiStrToLower(typed);
    const auto* kind = std::ranges::find(kAllClasses, name, ClassName);
    if (kind == kAllClasses.end()) {
      return BadArgument("'%s' is not one of the classes %s", Printable(typed),
                         absl::StrJoin(kAllClasses, ", ", [](std::string* out, WeightClass each) {
                           out->append(ClassName(each));
                         }));
    }
    chosen[*kind] = true;
  }
  return chosen;
}

absl::Status Subset::Apply(std::vector<Weight>& weights) const {
  int last_layer = -1;
  for (const Weight& weight : weights) last_layer = std::max(last_layer, weight.place.layer);
  if (layers && layers->last > last_layer)
    return BadArgument("there is no layer %d; the model has %d", layers->last, last_layer + 1);
  std::erase_if(weights, [&](const Weight& weight) {
    const int layer = weight.kind() == WeightClass::kTable ? -1 : weight.place.layer;
    return std::ranges::any_of(
               skipped, [&](const std::string& start) { return weight.name.starts_with(start); }) ||
           (classes && !(*classes)[weight.kind()]) ||
           (layers && layer >= 0 && (layer < layers->first || layer > layers->last));
  });
  if (weights.empty()) return BadArgument("no weight is of the chosen classes and layers");

  for (Weight& weight : weights) {
    if (!experts || weight.kind() != WeightClass::kExpert) continue;
    if (experts->last >= weight.count()) {
      return BadArgument("there is no expert %d; layer %d has %d", experts->last,
                         weight.place.layer, weight.count());
    }
    weight.matrices = {weight.matrices.begin() + experts->first,
                       weight.matrices.begin() + experts->last + 1};
    weight.file_bytes = 0;
    for (const StoredMatrix& matrix : weight.matrices) {
      for (const Extent& part : matrix.parts) weight.file_bytes += part.bytes;
    }
  }
  return absl::OkStatus();
}

}  // namespace tierline
