// The block-Hadamard rotation that a file declares for some of its weights (`prism.hadamard.*`).
#pragma once

#include <vector>

#include "io/metadata.h"
#include "io/status.h"
#include "io/weight.h"

namespace tierline {

// Sets the input rotation of each listed weight, and returns the signs that those point into.
// Refuses any variant that is not implemented, since ignoring one would give garbage silently.
absl::StatusOr<std::vector<float>> ApplyDeclaredRotation(const Metadata& metadata,
                                                         std::span<Weight> weights);

// Writes the keys for a rotation in blocks of 128, with random signs for each of `widths`.
void DeclareBlockRotation(std::vector<std::string> weight_names, const std::vector<int64_t>& widths,
                          Random& random, Metadata& metadata);

}  // namespace tierline
