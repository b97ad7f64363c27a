// A file of which only some ranges are at hand, in memory. Enough for a manifest, and no more.
#pragma once

#include <functional>
#include <map>

#include "io/file.h"

namespace tierline {

// For one thread at a time.
class PartialFile final : public File {
 public:
  // Must return at least the bytes asked for.
  using Fetch = std::function<absl::StatusOr<std::string>(int64_t offset, int64_t bytes)>;

  PartialFile(std::string name, int64_t size, Fetch fetch = {})
      : File(std::move(name), -1, size), fetch_(std::move(fetch)) {}

  void Add(int64_t offset, std::string bytes) { ranges_[offset] = std::move(bytes); }
  absl::Status Read(int64_t offset, std::span<uint8_t> out) const override;

 private:
  Fetch fetch_;
  mutable std::map<int64_t, std::string> ranges_;  // By offset.
};

}  // namespace tierline
