// A random model in the current folder, for as long as this lasts.
#pragma once

#include <filesystem>
#include <string>

#include "tools/synth/blueprint.h"

namespace tierline {

struct ModelFile {
  // If it cannot be written, opening it fails.
  ModelFile(std::string name, const Blueprint& blueprint) : path(std::move(name)) {
    WriteRandomModel(blueprint, 1, path, [](int64_t, int64_t) {
      return absl::OkStatus();
    }).IgnoreError();
  }
  ModelFile(const ModelFile&) = delete;
  ModelFile& operator=(const ModelFile&) = delete;
  ~ModelFile() { std::filesystem::remove(path); }

  std::string path;
};

}  // namespace tierline
