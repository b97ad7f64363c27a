#include "io/atomic_file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>

namespace tierline {
namespace {

std::filesystem::path FolderOf(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

}  // namespace

bool WriteFully(int descriptor, int64_t offset, std::span<const uint8_t> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
    offset += std::max<ssize_t>(written, 0);
  }
  return true;
}

bool RenameDurably(int descriptor, const std::filesystem::path& from,
                   const std::filesystem::path& to) {
  if (fsync(descriptor) != 0 || rename(from.c_str(), to.c_str()) != 0) return false;
  const int folder = open(FolderOf(to).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const absl::Cleanup closer = [folder] { close(folder); };
  return folder < 0 || fsync(folder) == 0 || errno == EINVAL;
}

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const std::filesystem::path& path,
                                                               mode_t mode,
                                                               int64_t most_cached_bytes) {
  std::unique_ptr<AtomicFile> file(new AtomicFile);
  file->path_ = path;
  file->most_cached_bytes_ = most_cached_bytes;
  file->temporary_path_ = absl::StrFormat("%s.%08x.partial", path.string(), std::random_device()());
  // A file with no name leaves nothing behind after a kill. Network file systems have none.
  file->descriptor_ = open(FolderOf(path).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  if (file->descriptor_ < 0 && errno == EOPNOTSUPP) {
    file->descriptor_ =
        open(file->temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    file->named_ = file->descriptor_ >= 0;
  }
  if (file->descriptor_ < 0) return file->Failure();
  return file;
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (named_) unlink(temporary_path_.c_str());
}

absl::Status AtomicFile::WriteAt(int64_t offset, std::span<const uint8_t> bytes) {
  while (!bytes.empty()) {
    const auto some = bytes.first(std::min(std::ssize(bytes), most_cached_bytes_ - cached_bytes_));
    if (!WriteFully(descriptor_, offset, some)) return Failure();
    // Starts the drive now, so that Flush finds little left to wait for.
    if (some.size() >= 65536)
      sync_file_range(descriptor_, offset, std::ssize(some), SYNC_FILE_RANGE_WRITE);
    bytes = bytes.subspan(some.size());
    size_ = std::max(size_, offset += std::ssize(some));
    cached_bytes_ += std::ssize(some);
    if (cached_bytes_ == most_cached_bytes_) TIERLINE_TRY(Flush());
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit(int64_t least_bytes) {
  if (ftruncate(descriptor_, std::max(size_, least_bytes)) != 0) return Failure();
  TIERLINE_TRY(Flush());
  const std::string self = absl::StrFormat("/proc/self/fd/%d", descriptor_);
  named_ = named_ || linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_path_.c_str(),
                            AT_SYMLINK_FOLLOW) == 0;
  if (!named_ || !RenameDurably(descriptor_, temporary_path_, path_)) return Failure();
  named_ = false;
  return absl::OkStatus();
}

absl::Status AtomicFile::Flush() {
  if (fdatasync(descriptor_) != 0) return Failure();
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
  cached_bytes_ = 0;
  return absl::OkStatus();
}

absl::Status AtomicFile::Failure() const {
  return SystemError(errno, "cannot write " + path_.string());
}

}  // namespace tierline
