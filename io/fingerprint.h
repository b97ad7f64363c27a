// Ties a saved file to its model.
#pragma once

#include "io/manifest.h"

namespace tierline {

// Covers every weight's name, type and shape, and up to 4 KiB from its middle, so that a fine-tuned
// model differs from its base. It does not depend on paths, on sharding or on the order of tensors.
absl::StatusOr<uint64_t> Fingerprint(const Manifest& manifest);

// The same from the headers alone: names, types, shapes and sizes.
uint64_t LayoutFingerprint(const Manifest& manifest);

}  // namespace tierline
