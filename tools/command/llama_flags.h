// The flags that give plain llama.cpp about the same budgets. It places whole layers.
#pragma once

#include "tools/command/scenario.h"

namespace tierline {

std::string LlamaFlags(const Scenario& scenario, const Outlook& outlook);
// Whether the file has a type that only its makers' fork reads.
bool NeedsLlamaFork(const Manifest& manifest);

}  // namespace tierline
