// Splits a GGUF as llama.cpp's tool does.
#pragma once

#include <filesystem>
#include <vector>

#include "tools/synth/blueprint.h"

namespace tierline {

// The first shard has only metadata, and each of the others one tensor. Returns their paths.
std::vector<std::filesystem::path> SplitModel(const std::filesystem::path& whole,
                                              const std::filesystem::path& folder);

// With small weights added, so that it splits into this many shards.
Blueprint PaddedForShards(Blueprint blueprint, int64_t shards);

}  // namespace tierline
