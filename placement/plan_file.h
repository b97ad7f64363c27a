// A plan as JSON: budgets and choices, tied to a model. The format is in docs/formats.md.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "io/json_file.h"
#include "placement/plan_request.h"

namespace tierline {

struct PlanFile {
  static absl::StatusOr<PlanFile> Read(const std::filesystem::path& path);
  // A reader ignores any other fields that are added to this.
  Json ToJson() const;

  std::string model_name;
  uint64_t model_layout = 0;
  std::vector<std::pair<std::string, std::string>> options;  // The library's.
  Choices choices;
};

}  // namespace tierline
