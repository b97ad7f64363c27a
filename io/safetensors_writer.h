// Writes a small safetensors file, atomically.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "io/status.h"

namespace tierline {

struct TensorToWrite {
  std::string name;
  std::string type;
  std::vector<int64_t> shape;  // Slowest first.
  std::span<const std::byte> bytes;
};

// Only its owner can read it, since routing tells of the text that caused it.
absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::span<const TensorToWrite> tensors,
                              const std::map<std::string, std::string>& metadata);

}  // namespace tierline
