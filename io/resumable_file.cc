#include "io/resumable_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "io/atomic_file.h"

namespace tierline {

absl::StatusOr<std::unique_ptr<ResumableFile>> ResumableFile::Open(
    const std::filesystem::path& path, int64_t bytes, uint64_t job) {
  constexpr auto kMagic = std::to_array("tierline-resume");
  const std::string partial = PartialPath(path);
  std::unique_ptr<ResumableFile> file(new ResumableFile);
  file->path_ = path;
  const int descriptor = open(partial.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, AtomicFile::kShared);
  file->descriptor_ = descriptor;
  if (descriptor < 0) return file->Failure();
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0)
    return errno == EWOULDBLOCK ? BadArgument("another process is writing %s", partial)
                                : file->Failure();
  const ssize_t found = pread(descriptor, &file->mark_, sizeof(Mark), 0);
  if (found < 0) return file->Failure();
  if (found == 0) file->mark_ = {kMagic, job, 0};
  if (file->mark_.magic != kMagic || file->mark_.job != job) {
    return BadArgument(
        "%s was not begun from this source with these options; use the same ones, or remove it",
        partial);
  }
  TIERLINE_TRY(file->Save(file->progress()));
  // A full disk shows now, and not hours later.
  errno = posix_fallocate(descriptor, 0, bytes);
  if (errno == 0) return file;
  absl::Status failure = file->Failure();
  if (found == 0) unlink(partial.c_str());
  return failure;
}

ResumableFile::~ResumableFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status ResumableFile::WriteAt(int64_t offset, std::span<const uint8_t> bytes) const {
  return WriteFully(descriptor_, offset, bytes) ? absl::OkStatus() : Failure();
}

absl::Status ResumableFile::Save(int64_t progress) {
  if (fdatasync(descriptor_) != 0) return Failure();
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
  mark_.progress = progress;
  return WriteAt(0, {reinterpret_cast<const uint8_t*>(&mark_), sizeof(Mark)});
}

absl::Status ResumableFile::Commit(std::span<const uint8_t> header) {
  TIERLINE_TRY(WriteAt(sizeof(Mark), header.subspan(sizeof(Mark))));
  TIERLINE_TRY(Save(progress()));
  TIERLINE_TRY(WriteAt(0, header.first(sizeof(Mark))));
  return RenameDurably(descriptor_, PartialPath(path_), path_) ? absl::OkStatus() : Failure();
}

absl::Status ResumableFile::Failure() const {
  return SystemError(errno, "cannot write " + PartialPath(path_).string());
}

}  // namespace tierline
