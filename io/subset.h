// The part of a model that a host opens, such as the table alone or one rank's experts.
#pragma once

#include <optional>
#include <vector>

#include "io/status.h"
#include "io/weight.h"

namespace tierline {

// Both ends are included.
struct Interval {
  // Reads "4-7", or "4".
  static absl::StatusOr<Interval> Parse(std::string_view text);

  int first = 0;
  int last = 0;
};

// Reads names that commas part, such as "expert,table".
absl::StatusOr<PerClass<bool>> ParseClasses(std::string_view text);

std::vector<std::string> SplitAtCommas(std::string_view text);

struct Subset {
  // Drops the other weights and experts. The experts that stay are numbered from 0.
  absl::Status Apply(std::vector<Weight>& weights) const;

  std::optional<PerClass<bool>> classes;
  std::optional<Interval> layers;  // Leaves alone the table, and what is outside the layers.
  std::optional<Interval> experts;
  std::vector<std::string> skipped;  // Starts of names.
};

}  // namespace tierline
