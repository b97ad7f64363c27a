// Hardware as JSON: written by hand for another machine, or by `tierline bench` for this one.
#pragma once

#include <filesystem>

#include "io/json_file.h"
#include "placement/hardware.h"

namespace tierline {

// The format is in docs/formats.md.
struct MachineFile {
  static absl::StatusOr<MachineFile> Read(const std::filesystem::path& path);
  absl::Status Write(const std::filesystem::path& path) const;

  // With the drive that this path is on, if it has been measured.
  Hardware For(const std::filesystem::path& path) const;

  Hardware hardware;
  std::map<std::string, DriveRates> drives;  // By mount point.
};

std::string MountPointOf(const std::filesystem::path& path);

}  // namespace tierline
