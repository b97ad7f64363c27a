// The pinned RAM through which streams and host steps talk.
#pragma once

#include <array>
#include <vector>

#include "kernels/gpu/arguments.h"
#include "placement/plan.h"
#include "runtime/gpu/gpu.h"

namespace tierline {

struct KvRun;

// What the next host steps are to work on. A kernel writes it, so that a graph carries its own.
// The pointers are into the exchange.
struct Note {
  int target;  // A layer or a weight.
  int top_k;
  int waves;
  bool blocking;  // The caller waits for the outcome.
  bool keeps;     // Uploads may evict.
  int64_t tokens;
  int64_t cols;
  int64_t rows;
  float* x;
  void* ids;
  float* weights;
  float* y;
  float* cpu_slots;  // Null unless the CPU may run some of the experts.
  KvRun* kv;
};
static_assert(sizeof(Note) == sizeof(gpu::Post::Note));

// The parts of RAM that the driver agreed to pin.
class PinnedRanges {
 public:
  // Pins as much of the start of `memory` as it may.
  void Add(Gpu& gpu, const Arena& memory);
  bool Cover(const uint8_t* start, int64_t bytes) const;
  int64_t bytes() const;

 private:
  std::vector<Arena> pieces_;
  std::vector<Arena> ranges_;  // Neighbouring pieces as one.
};

// What one launch of the upload kernel copies.
class UploadList {
 public:
  UploadList() = default;
  UploadList(int32_t* count, gpu::Move* moves, uint8_t* staging)
      : count_(count), moves_(moves), staging_(staging) {}

  gpu::Upload arguments() const { return {moves_, count_}; }
  void Clear();
  // `to` has room to round the size up to 16. Pinned memory must stay until the kernel has run.
  void AddPinned(const uint8_t* to, const uint8_t* from, int64_t bytes);
  void AddStaged(const uint8_t* to, const uint8_t* from, int64_t bytes);
  uint8_t* Stage(int64_t bytes);

 private:
  int32_t* count_ = nullptr;
  gpu::Move* moves_ = nullptr;
  uint8_t* staging_ = nullptr;
  int64_t staged_bytes_ = 0;
};

// A gather of KV blocks, as it lies in the exchange after the blocks' numbers.
struct KvMoves {
  static int64_t BytesPerBlock(int64_t block_bytes);
  static KvMoves In(uint8_t* room, int64_t blocks, int64_t block_bytes);

  UploadList fills;   // Of the VRAM cache. It stages the misses.
  UploadList copies;  // To the output.
};

struct Mailbox {
  static absl::StatusOr<Mailbox> Allocate(Gpu& gpu, const Plan& plan);

  Arena exchange;  // Activations and ids on their way between processors.
  Note* note;
  gpu::Alarms* alarms;
  gpu::ExpertEntry* entries;  // By expert.
  std::array<UploadList, 2> uploads;
};

}  // namespace tierline
