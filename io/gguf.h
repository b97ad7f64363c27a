// GGUF versions 2 and 3, little-endian, whole or split.
#pragma once

#include <filesystem>

#include "io/container.h"

namespace tierline {

inline constexpr int64_t kDefaultGgufAlignment = 32;

// `path` may be any shard. The tokenizer's keys are skipped: they are large, and the host's.
absl::StatusOr<Container> ReadGguf(const std::filesystem::path& path, const FileSource& source);

}  // namespace tierline
