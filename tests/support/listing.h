// Published files' tensor listings, as models without weights.
#pragma once

#include <filesystem>

#include "io/manifest.h"

namespace tierline {

// By its name under the reference data's headers/, without ".tsv".
Manifest ListedModel(const std::string& name);

}  // namespace tierline
