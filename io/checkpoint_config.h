// A checkpoint's config.json, as the metadata that a GGUF of it would have.
#pragma once

#include "io/file.h"
#include "io/metadata.h"

namespace tierline {

absl::Status AddCheckpointConfig(const File& file, Metadata& metadata);

}  // namespace tierline
