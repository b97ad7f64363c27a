// A file, opened so that reading it leaves nothing in the page cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "io/status.h"
#include "kernels/numbers.h"

namespace tierline {

// Direct reads start and end on a multiple of this, in the file and in memory.
inline constexpr int64_t kPageBytes = 4096;

// A range of one of a model's files.
struct Extent {
  int file = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  int64_t end() const { return offset + bytes; }
  // A read takes whole pages, so the range starts this far into its buffer.
  int64_t lead() const { return offset % kPageBytes; }
  int64_t paged_bytes() const { return RoundUp(lead() + bytes, kPageBytes); }
};

// Thread-safe.
class File {
 public:
  static absl::StatusOr<std::unique_ptr<File>> Open(const std::filesystem::path& path);
  // One that can be written, and has no name: only this process sees it, and it goes with it.
  static absl::StatusOr<std::unique_ptr<File>> MakeTemporary(const std::filesystem::path& folder);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File();

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }

  bool direct() const { return direct_; }
  // For file systems that accept O_DIRECT at open and refuse it at the first read.
  void StopDirectReads() const;
  // Call after each read: drops the pages that a buffered one left.
  void ForgetPages(int64_t offset, int64_t bytes) const;

  // A blocking read at any offset, for headers.
  virtual absl::Status Read(int64_t offset, std::span<uint8_t> out) const;
  // Whole pages, from a page-aligned buffer, to a temporary file.
  absl::Status Write(int64_t offset, std::span<const uint8_t> bytes) const;
  absl::Status EndsEarly(int64_t needed) const;

  // How much of the file the page cache holds, whoever put it there.
  absl::StatusOr<int64_t> CachedBytes() const;

 protected:
  File(std::string path, int descriptor, int64_t size = 0)
      : path_(std::move(path)), descriptor_(descriptor), size_(size) {}

 private:
  void StartDirectReads();

  std::string path_;
  int descriptor_;
  int64_t size_;
  mutable std::atomic<bool> direct_ = false;
};

}  // namespace tierline
