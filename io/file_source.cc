#include "io/file_source.h"

namespace tierline {

absl::StatusOr<std::unique_ptr<File>> FileSource::Open(const Path& path) const {
  return File::Open(path);
}

bool FileSource::Exists(const Path& path) const {
  std::error_code ignored;
  return exists(path, ignored);
}

bool FileSource::IsFolder(const Path& path) const {
  std::error_code ignored;
  return is_directory(path, ignored);
}

absl::StatusOr<std::vector<FileSource::Path>> FileSource::List(const Path& folder) const {
  std::error_code error;
  std::vector<Path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error))
    paths.push_back(entry.path());
  if (error) return SystemError(error.value(), "cannot list " + folder.string());
  return paths;
}

}  // namespace tierline
