// A model's KV store, from the budgets that were set aside at open.
#pragma once

#include <absl/synchronization/mutex.h>

#include <atomic>
#include <memory>

#include "runtime/kv/parking.h"

namespace tierline {

struct Model;

// Thread-safe.
class KvTier {
 public:
  // The pool is the part of `kv-ram` that bookkeeping and buffers of the page cache leave.
  static absl::StatusOr<std::unique_ptr<KvTier>> Make(Model& model, Device& device,
                                                      std::filesystem::path folder, IoMethod io);

  absl::Status Define(KvLayout layout);
  KvStore* store() const { return defined_; }  // Null until then.
  ClassCounters& counters() { return counters_; }

  absl::Status Park(const KvSequence& sequence, const std::filesystem::path& path);
  absl::StatusOr<KvSequence> Restore(const std::filesystem::path& path);

 private:
  KvTier(Model& model, Arena ram, std::filesystem::path folder, IoMethod io)
      : model_(model), ram_(std::move(ram)), folder_(std::move(folder)), io_(io) {}

  Model& model_;
  const Arena ram_;
  const std::filesystem::path folder_;
  const IoMethod io_;
  ClassCounters counters_;
  absl::Mutex mutex_;  // Parkings take turns with their one buffer.
  std::unique_ptr<KvStore> store_ ABSL_GUARDED_BY(mutex_);
  std::optional<Parking> parking_ ABSL_GUARDED_BY(mutex_);
  std::atomic<KvStore*> defined_ = nullptr;
};

}  // namespace tierline
