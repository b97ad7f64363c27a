// Keeps a mistyped output path from costing a model, or any other file.
#pragma once

#include <filesystem>

#include "io/file.h"
#include "io/json_file.h"

namespace tierline {

// Passes a path that is empty or free, or whose file is empty or has `mark` near its start.
inline absl::Status CheckMayReplace(const std::filesystem::path& path, std::string_view mark) {
  if (std::error_code absent; !exists(path, absent)) return absl::OkStatus();
  TIERLINE_ASSIGN(const auto file, File::Open(path));
  TIERLINE_ASSIGN(const std::string start, ReadText(*file, 0, std::min(file->size(), kPageBytes)));
  if (start.empty() || start.find(mark) != std::string::npos) return absl::OkStatus();
  return BadArgument("%s holds something else, and will not be replaced", path.string());
}

}  // namespace tierline
