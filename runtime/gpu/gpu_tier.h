// A model's GPUs, and the operations that involve them.
//
// Every call is a fixed sequence of launches and host steps that depends on its shape alone, so a
// graph can capture it. All of it is ordered through the first GPU's compute stream, which is why
// calls can share the scratch memory and the mailbox.
#pragma once

#include <absl/synchronization/mutex.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/gpu/host_steps.h"
#include "runtime/operations.h"

namespace tierline {

// Thread-safe. Operations take arguments that have been checked. With a stream they return at once,
// and their pointers are the GPU's; without, they block, and their pointers are the CPU's.
class GpuTier {
 public:
  static absl::StatusOr<std::unique_ptr<GpuTier>> Open(Model& model,
                                                       std::vector<std::unique_ptr<Gpu>> gpus,
                                                       const Seams& seams);
  GpuTier(const GpuTier&) = delete;
  GpuTier& operator=(const GpuTier&) = delete;
  ~GpuTier();

  absl::Status Matmul(std::span<const tierline_product> products, const float* x, int64_t tokens,
                      int64_t cols, std::optional<Stream> stream);
  absl::Status Experts(const ExpertsCall& call, std::optional<Stream> stream);
  absl::Status Rows(int weight, const int64_t* rows, int64_t count, int64_t cols, float* y,
                    Stream stream);
  absl::Status KvAppend(KvRun& run, const uint8_t* rows, int64_t count, int64_t row_bytes,
                        Stream stream);
  absl::Status KvGather(KvRun& run, const int64_t* blocks, int64_t count, uint8_t* rows,
                        Stream stream);
  absl::Status Join(Stream stream);
  // Both on stream(), through which all work is ordered.
  absl::Status Wait(Event event);
  absl::Status Record(Event event);
  void WaitUntilIdle();
  // Calls `changed` with each GPU's budget and plan, before any other change starts.
  absl::Status SetBudget(
      int gpu, int64_t bytes,
      absl::FunctionRef<void(std::span<const int64_t>, std::span<const GpuPlan>)> changed);
  absl::Status CollectTimeline();

  const Arena& kv_pool() const { return first().kv; }
  Stream stream() const { return first().compute.stream; }
  HostSteps& steps() { return steps_; }
  const GpuFacts& facts() const { return cards_[0]->gpu->facts(); }
  const char* handoff_method() const { return handoff_method_; }
  int64_t pinned_bytes() const { return pinned_.bytes(); }
  const SplitRates& rates() const { return rates_; }  // Of the first GPU, at open.

 private:
  class Crossing;

  GpuTier(Model& model, Mailbox mailbox);
  absl::Status Start(const Seams& seams);
  absl::StatusOr<SplitRates> Measure(Card& card);

  // Runs `queue` in its turn, after what `stream` has queued, and recovers if a launch fails.
  absl::Status InTurn(std::optional<Stream> stream, absl::FunctionRef<absl::Status()> queue);
  absl::Status Drain();
  void CallHost(const Lane& lane, HostStep step);

  absl::Status MultiplyInVram(std::span<const tierline_product> products, const float* x,
                              int64_t tokens, int64_t cols, bool blocking);
  absl::Status MultiplyOnCpu(const tierline_product& product, const float* x, int64_t tokens,
                             int64_t cols);
  absl::Status ExpertsChunk(const ExpertsCall& call, Card* home, int64_t call_tokens,
                            bool blocking);
  void QueueWaves(Card& home, const Note& note, Launcher::ExpertWork& work);

  Card& first() const { return *cards_[0]; }

  Model& model_;
  Mailbox mailbox_;
  PinnedRanges pinned_;
  HostSteps steps_;
  std::vector<std::unique_ptr<Card>> cards_;  // After the steps, which their GPUs call.
  Lane host_{};                               // For the steps of waves.
  Signal entered_{};                          // In the caller's stream.
  const char* handoff_method_ = "";
  SplitRates rates_;
  absl::Mutex turn_;
  std::vector<int64_t> budgets_ = model_.plan.request.vram_bytes;
  std::vector<GpuPlan> plans_ = model_.plan.vram.gpus;
};

}  // namespace tierline
