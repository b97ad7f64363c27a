// A file that takes hours to write. It grows under another name, where a later run can go on with
// it, and takes its own name only when it is whole.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "io/status.h"

namespace tierline {

class ResumableFile {
 public:
  static std::filesystem::path PartialPath(const std::filesystem::path& path) {
    return path.string() + ".partial";
  }

  // `job` stands for all that decides the bytes. What another job left is refused, not replaced.
  static absl::StatusOr<std::unique_ptr<ResumableFile>> Open(const std::filesystem::path& path,
                                                             int64_t bytes, uint64_t job);
  ResumableFile(const ResumableFile&) = delete;
  ResumableFile& operator=(const ResumableFile&) = delete;
  ~ResumableFile();

  // What the last Save said, in this run or an earlier one; at first 0.
  int64_t progress() const { return mark_.progress; }

  // Thread-safe.
  absl::Status WriteAt(int64_t offset, std::span<const uint8_t> bytes) const;
  // Makes the writes so far outlast a power cut, and drops them from the page cache.
  absl::Status Save(int64_t progress);
  // The header comes last, so that no reader takes the unfinished file for a whole one.
  absl::Status Commit(std::span<const uint8_t> header);

 private:
  // Lies where the header will.
  struct Mark {
    std::array<char, 16> magic;
    uint64_t job;
    int64_t progress;
  };

  ResumableFile() = default;
  absl::Status Failure() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  Mark mark_{};
};

}  // namespace tierline
