// Sequences of KV rows and their recurrent state, over shared pages. tierline.h has the contracts.
#pragma once

#include <absl/synchronization/mutex.h>

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/gpu/mailbox.h"
#include "runtime/kv/pages.h"
#include "tierline/tierline.h"

namespace tierline {

struct KvLayout {
  absl::Status Check() const;
  int64_t BlockBytes(int lane) const { return lanes[lane].row_bytes * lanes[lane].block_rows; }
  int64_t PageBytes() const;

  std::vector<tierline_kv_lane> lanes;
  int64_t state_bytes = 0;
  int checkpoints = 0;
};

// Bytes in pages. A page that is shared is copied before it is written.
struct KvRun {
  int64_t block_bytes = 0;  // In each page.
  int64_t bytes = 0;
  std::vector<Page> pages;
};

struct KvSequence {
  std::vector<KvRun> lanes;
  std::map<int64_t, KvRun> states;  // By the tokens that each has seen.
};

// Thread-safe, also for one sequence. A call that fails leaves its sequence as it was.
class KvStore {
 public:
  KvStore(KvLayout layout, std::unique_ptr<KvPages> pages, ClassCounters& counters)
      : layout_(std::move(layout)), counters_(counters), pages_(std::move(pages)) {}

  const KvLayout& layout() const { return layout_; }
  absl::Status CheckLane(int lane) const;
  // RAM and VRAM that hold pages.
  std::pair<int64_t, int64_t> UsedBytes();

  KvSequence Create() const;
  KvRun EmptyState() const;
  absl::StatusOr<KvSequence> Fork(const KvSequence& parent);
  void Free(KvSequence& sequence);
  // Returns the tokens that are kept.
  int64_t RollBack(KvSequence& sequence, int64_t tokens);
  int64_t Rows(const KvSequence& sequence, int lane);

  absl::Status Append(KvRun& run, std::span<const uint8_t> bytes);
  absl::Status Gather(const KvRun& run, std::span<const int64_t> blocks, uint8_t* out);
  // The same to VRAM, as the moves of two launches. `fills` can stage every block.
  absl::Status ListGather(const KvRun& run, std::span<const int64_t> blocks, uint8_t* out,
                          UploadList& fills, UploadList& copies);
  void ForgetVram();
  // Some whole blocks of a run, without disturbing the cache. The last may be short.
  absl::Status Copy(const KvRun& run, int64_t first_block, std::span<uint8_t> out);

  absl::Status SaveState(KvSequence& sequence, int64_t tokens, const uint8_t* state);
  absl::StatusOr<int64_t> LoadState(const KvSequence& sequence, uint8_t* state);

 private:
  absl::Status Write(KvRun& run, std::span<const uint8_t> bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status OwnLastPage(KvRun& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Truncate(KvRun& run, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ReadRange(const KvRun& run, int64_t first_block, std::span<uint8_t> out)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const KvLayout layout_;
  ClassCounters& counters_;
  absl::Mutex mutex_;
  const std::unique_ptr<KvPages> pages_ ABSL_PT_GUARDED_BY(mutex_);
};

}  // namespace tierline
