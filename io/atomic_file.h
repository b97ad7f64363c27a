// A file that appears whole or not at all. A kill or a full disk leaves what was at its path.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "io/status.h"

namespace tierline {

// Writes all of `bytes`, or fails with errno set.
bool WriteFully(int descriptor, int64_t offset, std::span<const uint8_t> bytes);

// Syncs an open file, and gives it a name that outlasts a power cut; or fails with errno set.
bool RenameDurably(int descriptor, const std::filesystem::path& from,
                   const std::filesystem::path& to);

class AtomicFile {
 public:
  static constexpr mode_t kShared = 0666;
  static constexpr mode_t kPrivate = 0600;
  static constexpr int64_t kFewCachedBytes = 2 << 20;

  // The page cache holds about `most_cached_bytes` of the file at a time, and none in the end.
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(
      const std::filesystem::path& path, mode_t mode, int64_t most_cached_bytes = kFewCachedBytes);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // What is never written is a hole, and reads as zeros.
  absl::Status WriteAt(int64_t offset, std::span<const uint8_t> bytes);
  absl::Status Append(std::span<const uint8_t> bytes) { return WriteAt(size_, bytes); }
  absl::Status Append(std::string_view text) {
    return Append({reinterpret_cast<const uint8_t*>(text.data()), text.size()});
  }
  // The file is at least this long.
  absl::Status Commit(int64_t least_bytes = 0);

 private:
  AtomicFile() = default;
  absl::Status Flush();
  absl::Status Failure() const;

  std::filesystem::path path_;
  std::string temporary_path_;
  bool named_ = false;
  int descriptor_ = -1;
  int64_t size_ = 0;
  int64_t cached_bytes_ = 0;
  int64_t most_cached_bytes_ = 0;
};

}  // namespace tierline
