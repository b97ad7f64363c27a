// The block-Hadamard rotation that a file declares for some of its weights (`prism.hadamard.*`).
#pragma once

#include <vector>

#include "io/metadata.h"
#include "io/status.h"
#include "io/weight.h"

namespace tierline {

// Under this sign mode, a listed weight may have a tensor of its own in place of the shared signs:
// each input's sign, divided by the factor that the weight's column was multiplied by. Other
// readers must refuse a mode that they do not know.
inline constexpr std::string_view kScaledSignMode = "tierline-scaled";
std::string InputScalesName(std::string_view weight);

// Sets the input rotation of each listed weight, and returns the signs that those point into.
// Refuses any variant that is not implemented, since ignoring one would give garbage silently.
absl::StatusOr<std::vector<float>> ApplyDeclaredRotation(const Container& container,
                                                         std::vector<Weight>& weights);

// Writes the keys for a rotation in blocks of 128. Returns random signs for each of `widths`.
std::map<int64_t, std::vector<float>> DeclareBlockRotation(std::vector<std::string> weight_names,
                                                           const std::vector<int64_t>& widths,
                                                           Random& random, Metadata& metadata,
                                                           std::string_view sign_mode = "explicit");

}  // namespace tierline
