#include "io/file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "io/atomic_file.h"
#include "io/sizes.h"

namespace tierline {

absl::StatusOr<std::unique_ptr<File>> File::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return SystemError(errno, "cannot open " + path.string());
  std::unique_ptr<File> file(new File(path.string(), descriptor));
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) return SystemError(errno, "cannot examine " + path.string());
  if (!S_ISREG(facts.st_mode)) return BadFile("%s is not a regular file", path.string());
  file->size_ = facts.st_size;
  file->StartDirectReads();
  return file;
}

absl::StatusOr<std::unique_ptr<File>> File::MakeTemporary(const std::filesystem::path& folder) {
  std::string name = (folder / ".tierline-XXXXXX").string();
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return SystemError(errno, "cannot make a file in " + folder.string());
  unlink(name.c_str());
  std::unique_ptr<File> file(new File("a temporary file in " + folder.string(), descriptor));
  if (struct statfs facts{}; fstatfs(descriptor, &facts) == 0 && facts.f_type == TMPFS_MAGIC)
    return BadArgument("%s is in RAM, where it would escape the budget; name a folder on a drive",
                       folder.string());
  file->StartDirectReads();
  return file;
}

void File::StartDirectReads() {
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
  direct_ = fcntl(descriptor_, F_SETFL, O_DIRECT) == 0;
  if (!direct_) StopDirectReads();
}

absl::Status File::Write(int64_t offset, std::span<const uint8_t> bytes) const {
  bool written = WriteFully(descriptor_, offset, bytes);
  if (!written && errno == EINVAL && direct_) {
    StopDirectReads();
    written = WriteFully(descriptor_, offset, bytes);
  }
  // The page cache drops only clean pages.
  if (!written || (!direct_ && fdatasync(descriptor_) != 0))
    return SystemError(errno, "cannot write " + path_);
  ForgetPages(offset, std::ssize(bytes));
  return absl::OkStatus();
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::StopDirectReads() const {
  fcntl(descriptor_, F_SETFL, 0);
  direct_ = false;
}

void File::ForgetPages(int64_t offset, int64_t bytes) const {
  if (!direct_) posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

absl::Status File::Read(int64_t offset, std::span<uint8_t> out) const {
  struct alignas(kPageBytes) Page {
    std::array<uint8_t, kPageBytes> bytes;
  };
  const auto wanted = [&] { return Extent{0, offset, std::ssize(out)}; };
  std::vector<Page> pages(std::min(wanted().paged_bytes(), 256 * kKiB) / kPageBytes);
  const auto* buffer = reinterpret_cast<const uint8_t*>(pages.data());
  while (!out.empty()) {
    const Extent rest = wanted();
    const int64_t bytes = std::min(rest.paged_bytes(), std::ssize(pages) * kPageBytes);
    const ssize_t got = pread(descriptor_, pages.data(), bytes, offset - rest.lead());
    if (got < 0 && errno == EINVAL && direct_) {
      StopDirectReads();
    } else if (got < 0 && errno != EINTR) {
      return SystemError(errno, "cannot read " + path_);
    } else if (got >= 0) {
      ForgetPages(offset - rest.lead(), bytes);
      if (got <= rest.lead()) return EndsEarly(rest.end());
      const int64_t useful = std::min(got - rest.lead(), rest.bytes);
      std::copy_n(buffer + rest.lead(), useful, out.begin());
      out = out.subspan(useful);
      offset += useful;
    }
  }
  return absl::OkStatus();
}

absl::Status File::EndsEarly(int64_t needed) const {
  return BadFile("%s is truncated: it ends at byte %d, but its data runs to byte %d or beyond",
                 path_, descriptor_ >= 0 ? lseek(descriptor_, 0, SEEK_END) : size_, needed);
}

absl::StatusOr<int64_t> File::CachedBytes() const {
  // To others the kernel reports every page as cached.
  if (access(path_.c_str(), W_OK) != 0)
    return SystemError(errno, "cannot count the pages of " + path_);
  const int64_t page = getpagesize();
  std::vector<uint8_t> resident;
  int64_t pages = 0;
  for (int64_t offset = 0; offset < size_; offset += kGiB) {
    const int64_t bytes = std::min(kGiB, size_ - offset);
    void* view = mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, descriptor_, offset);
    if (view == MAP_FAILED) return SystemError(errno, "cannot map " + path_);
    const absl::Cleanup unmap = [&] { munmap(view, bytes); };
    resident.resize(CeilDiv(bytes, page));
    if (mincore(view, bytes, resident.data()) != 0)
      return SystemError(errno, "cannot count the pages of " + path_);
    pages += std::ranges::count_if(resident, [](uint8_t flags) { return (flags & 1) != 0; });
  }
  return pages * page;
}

}  // namespace tierline
