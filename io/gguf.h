// GGUF versions 2 and 3, little-endian, whole or split.
#pragma once

#include <filesystem>

#include "io/container.h"

namespace tierline {

inline constexpr int64_t kDefaultGgufAlignment = 32;

// `path` may be any shard. The tokenizer's keys are skipped: they are large, and the host's.
absl::StatusOr<Container> ReadGguf(const std::filesystem::path& path, const FileSource& source);
// The first shard's keys, with the tokenizer's.
absl::StatusOr<Metadata> ReadAllGgufKeys(const std::filesystem::path& path);

}  // namespace tierline
