// Rows of the n-gram table on their way from the drive, and the latest of them.
//
// A row is a few hundred bytes, and its read takes a page or two. So reads go through a few
// buffers, and rows are kept packed, where a whole prompt's fit.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/synchronization/mutex.h>

#include <deque>
#include <thread>

#include "io/sharded_table.h"
#include "runtime/unit_cache.h"

namespace tierline {

// Thread-safe.
class TableCache {
 public:
  TableCache(const UnitCache::Context& context, Arena arena);
  TableCache(const TableCache&) = delete;
  TableCache& operator=(const TableCache&) = delete;
  ~TableCache();

  // Calls take(i, bytes) for each of `count` rows in order.
  absl::Status Read(size_t count, absl::FunctionRef<TableRow(size_t)> row_at,
                    absl::FunctionRef<void(size_t, const uint8_t*)> take);
  // Returns at once. Rows beyond what the cache holds are dropped.
  void Hint(size_t count, absl::FunctionRef<TableRow(size_t)> row_at);

 private:
  using Key = uint64_t;
  struct Buffer {
    ReadGroup reads;
    int32_t slot = -1;
    std::span<const uint8_t> row;
  };
  struct Entry {
    Key key = kNoKey;
    int16_t buffer = -1;   // While it is being read.
    bool counted = false;  // As a miss, so its first use is no hit.
    bool guessed = false;
  };
  static constexpr Key kNoKey = UINT64_MAX;

  // Makes sure that a row is here or on its way. A buffer must be free.
  void Want(Key key, bool guess) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartHints(size_t most_in_flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Submit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CollectEnded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drop(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WorkThroughHints();
  uint8_t* RowIn(int32_t slot) const { return rows_ + slot * sizes_.row_bytes; }

  const UnitCache::Context context_;
  const TableCachePlan sizes_;
  const Arena arena_;
  uint8_t* const rows_;
  ClassCounters& counters_;

  absl::Mutex mutex_;
  absl::CondVar hinted_;
  std::deque<Buffer> buffers_;
  std::vector<int16_t> free_buffers_ ABSL_GUARDED_BY(mutex_);
  std::vector<int16_t> busy_buffers_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  std::vector<ReadRequest> requests_ ABSL_GUARDED_BY(mutex_);
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // A ring.
  int32_t next_slot_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<Key, int32_t> slots_ ABSL_GUARDED_BY(mutex_);
  std::deque<Key> hints_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread worker_;  // Started by the first hint that is longer than the buffers.
};

}  // namespace tierline
