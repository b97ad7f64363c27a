// What a host thread does for the streams, and the errors that it meets.
#pragma once

#include <absl/synchronization/mutex.h>

#include <memory>
#include <vector>

#include "runtime/gpu/expert_waves.h"

namespace tierline {

enum class HostStep : uint8_t {
  kNothing,
  // A whole operation on the CPU, from and to the exchange.
  kMatmul,
  kExperts,
  kRows,
  kKvAppend,
  kKvGather,
  kRecord,  // The routing of a layer that is resident in VRAM.
  // Those of ExpertWaves.
  kBegin,
  kNextWave,
  kRunOnCpu,
  kReleaseRam
};

// Thread-safe.
class HostSteps {
 public:
  HostSteps(Model& model, Mailbox& mailbox) : model_(model), mailbox_(mailbox) {}

  // For each GPU of the plan in turn; null if it has no cache.
  void AddWaves(std::unique_ptr<ExpertWaves> waves);
  absl::Status MakeCache(int gpu, int64_t bytes);
  void Run(HostStep step) noexcept;

  // The first error since the last time, of blocking calls or of submitted ones.
  absl::Status TakeError(bool blocking);
  // Launches were lost, so the caches may name experts that never arrived.
  void DistrustCaches();
  // Drops the experts that are in VRAM from a list. May drop none.
  void DropCached(std::vector<UnitKey>& experts);

 private:
  absl::Status Dispatch(HostStep step, const Note& note) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status GatherKv(const Note& note) const;
  void SpoilOutputs(HostStep step, const Note& note) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  ExpertWaves* WavesOf(int layer) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Model& model_;
  Mailbox& mailbox_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<ExpertWaves>> waves_ ABSL_GUARDED_BY(mutex_);
  // Apart, so that asking for errors never waits for a step.
  absl::Mutex errors_mutex_;
  std::array<absl::Status, 2> errors_ ABSL_GUARDED_BY(errors_mutex_);
  std::atomic<bool> distrust_ = false;
};

}  // namespace tierline
