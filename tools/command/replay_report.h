// What a replay reports of the model's memory and traffic.
#pragma once

#include <string>

#include "tierline/tierline.h"
#include "tools/command/terminal.h"

namespace tierline {

void AddPlacement(const tierline_model* model, Json& report);
absl::Status AddFileFacts(const std::string& path, Json& report);
void PrintReplay(const Json& report);

}  // namespace tierline
