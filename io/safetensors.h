// Safetensors files, and Hugging Face checkpoint folders of them.
#pragma once

#include <filesystem>

#include "io/container.h"

namespace tierline {

// One shard of several stands for them all. The files' own metadata strings keep their keys, and
// what a config.json beside them says of the model is stored under GGUF's.
absl::StatusOr<Container> ReadSafetensors(const std::filesystem::path& path,
                                          const FileSource& source);
absl::StatusOr<Container> ReadSafetensorsFolder(const std::filesystem::path& folder,
                                                const FileSource& source);

}  // namespace tierline
