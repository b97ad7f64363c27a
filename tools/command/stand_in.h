// A GGUF that a stock llama.cpp can open, in place of one that it cannot.
//
// It is a header and a hole, in memory and without a name, so it cannot be left behind. Its
// architecture is one that no host knows, so it loads only with the override that `serve` gives.
#pragma once

#include <string>

#include "io/manifest.h"

namespace tierline {

// Whether only Tierline's kernels can take the weight.
bool HasOwnType(const Weight& weight);
bool HasOwnTypes(const Manifest& manifest);
// Whether the stand-in gives it a type that it does not have, for the plug-in to see.
bool IsPretended(const Weight& weight, bool has_own_types);

// Returns a path that works in this process, and in the program that it turns into.
absl::StatusOr<std::string> MakeStandIn(const Manifest& manifest);

}  // namespace tierline
