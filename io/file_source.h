// The seam for where a model's headers come from: this machine, or a server.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "io/file.h"

namespace tierline {

// This one is the local file system.
class FileSource {
 public:
  using Path = std::filesystem::path;

  virtual ~FileSource() = default;

  virtual absl::StatusOr<std::unique_ptr<File>> Open(const Path& path) const;
  virtual bool Exists(const Path& path) const;
  virtual bool IsFolder(const Path& path) const;
  virtual absl::StatusOr<std::vector<Path>> List(const Path& folder) const;
  // These files will be opened next.
  virtual void Expect(std::span<const Path> /*paths*/) const {}
};

}  // namespace tierline
