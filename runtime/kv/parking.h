// A sequence as a file. docs/formats.md has the format.
#pragma once

#include <filesystem>

#include "runtime/kv/store.h"

namespace tierline {

// For one thread at a time. Other sequences go on while one is parked or restored.
struct Parking {
  static constexpr int64_t kBufferBytes = 6 << 20;

  absl::Status Park(const KvSequence& sequence, const std::filesystem::path& path) const;
  absl::StatusOr<KvSequence> Restore(const std::filesystem::path& path) const;

  KvStore& store;
  uint64_t fingerprint;
  Arena buffer;
  IoMethod io;
  ClassCounters& counters;
  Timeline& timeline;
};

}  // namespace tierline
