// The host's side of an experts call on a GPU whose experts are cached. The launches were queued
// before the ids were known; these steps decide what they copy and run. None calls the GPU.
//
// Uploads go in waves, through two buffers. A wave's step runs once the pass two waves back has
// ended, and the first once the call before has. That order is what makes it safe to reuse room.
#pragma once

#include <memory>
#include <vector>

#include "policies/split.h"
#include "runtime/gpu/card.h"
#include "runtime/gpu/mailbox.h"
#include "runtime/gpu/vram_cache.h"

namespace tierline {

struct Model;

// For one thread at a time.
class ExpertWaves {
 public:
  ExpertWaves(Model& model, const Card& card, Mailbox& mailbox, const PinnedRanges& pinned,
              const SplitRates& rates, FreedRange on_freed);

  // Finds the hits, gives each miss to a wave or to the CPU, and lists the first wave.
  absl::Status Begin(const Note& note);
  absl::Status NextWave();
  // Runs a wave's share of the CPU's experts.
  absl::Status RunOnCpu();
  // The last upload has ended.
  void ReleaseRam();
  // A step failed, so the uploads will not all arrive.
  void Abandon();

  // Frees the old cache first, so that both never count at once. The GPU must be idle.
  absl::Status MakeCache(int64_t bytes);
  VramCache& cache() { return *cache_; }

 private:
  struct Missed {
    int expert;
    Miss cost;
    uint8_t* base = nullptr;
  };

  std::unique_ptr<VramCache> CacheIn(Arena pool) const;
  std::vector<Missed> FindHits();
  void TellRamOf(std::span<const Missed> misses);
  void Split(std::vector<Missed> misses);
  void WriteEntry(int expert, uint8_t* base, uint32_t stamp);
  std::vector<UnitKey> UnitsOf(std::span<const Missed> misses) const;
  std::span<const Missed> Wave(int64_t number) const;
  // Returns whether the kernel will read from `pieces`.
  bool ListUpload(const Missed& miss, std::span<const uint8_t* const> pieces, UploadList& list);

  Model& model_;
  WeightStore& store_;
  const Card& card_;
  Mailbox& mailbox_;
  const PinnedRanges& pinned_;
  ClassCounters& counters_;
  SplitRates rates_;
  bool learns_cpu_rate_;  // Unless it was given.
  FreedRange on_freed_;
  std::unique_ptr<VramCache> cache_;

  // Of the current call.
  Note note_{};
  int64_t wave_ = 0;
  std::vector<Missed> uploads_;
  std::vector<Missed> on_cpu_;
  std::array<std::vector<Pin>, 2> sources_;  // What each buffer's upload reads from the RAM cache.
};

}  // namespace tierline
