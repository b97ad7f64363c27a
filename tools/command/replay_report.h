// What a replay reports of the model's memory and traffic.
#pragma once

#include <string>

#include "tierline/tierline.h"
#include "tools/command/terminal.h"

namespace tierline {

inline double Ratio(int64_t part, int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

void AddPlacement(const tierline_model* model, Json& report);
absl::Status AddFileFacts(const std::string& path, Json& report);
void PrintReplay(const Json& report);

}  // namespace tierline
