#include "runtime/gpu/mailbox.h"

#include <algorithm>
#include <cstring>

#include "io/sizes.h"
#include "runtime/scratch.h"

namespace tierline {

void PinnedRanges::Add(Gpu& gpu, const Arena& memory) {
  // In pieces, so that a driver's limit costs only what lies past it.
  const int64_t step = std::min(RoundUp(CeilDiv(memory.size(), 8), kPageBytes), kGiB);
  int64_t done = 0;
  while (done < memory.size()) {
    auto piece = gpu.Pin(memory.Slice(done, std::min(step, memory.size() - done)));
    if (!piece.ok()) break;
    done += pieces_.emplace_back(*std::move(piece)).size();
  }
  ranges_.push_back(memory.Slice(0, done));
}

bool PinnedRanges::Cover(const uint8_t* start, int64_t bytes) const {
  return std::ranges::any_of(ranges_, [&](const Arena& range) {
    return std::less_equal()(range.data(), start) &&
           std::less_equal()(start + bytes, range.data() + range.size());
  });
}

int64_t PinnedRanges::bytes() const {
  int64_t total = 0;
  for (const Arena& range : ranges_) total += range.size();
  return total;
}

void UploadList::Clear() {
  *count_ = 0;
  staged_bytes_ = 0;
}

void UploadList::AddPinned(const uint8_t* to, const uint8_t* from, int64_t bytes) {
  // Rounding up stays within the source's last page.
  bytes = RoundUp(bytes, reinterpret_cast<uintptr_t>(from) % 16 == 0 ? 16 : 4);
  for (int64_t done = 0; done < bytes; done += gpu::kMostMoveBytes) {
    moves_[(*count_)++] = {const_cast<uint8_t*>(to) + done, from + done,
                           std::min(gpu::kMostMoveBytes, bytes - done)};
  }
}

uint8_t* UploadList::Stage(int64_t bytes) {
  return staging_ + std::exchange(staged_bytes_, staged_bytes_ + RoundUp(bytes, 16));
}

void UploadList::AddStaged(const uint8_t* to, const uint8_t* from, int64_t bytes) {
  uint8_t* copy = Stage(bytes);
  std::memcpy(copy, from, bytes);
  AddPinned(to, copy, bytes);
}

int64_t KvMoves::BytesPerBlock(int64_t block_bytes) {
  return block_bytes + 2 * CeilDiv(block_bytes, gpu::kMostMoveBytes) * int64_t{sizeof(gpu::Move)} +
         8;
}

KvMoves KvMoves::In(uint8_t* room, int64_t blocks, int64_t block_bytes) {
  const int64_t most = blocks * CeilDiv(block_bytes, gpu::kMostMoveBytes);
  auto* moves = reinterpret_cast<gpu::Move*>(room + blocks * block_bytes);
  auto* counts = reinterpret_cast<int32_t*>(moves + 2 * most);
  return {{counts, moves, room}, {counts + 1, moves + most, nullptr}};
}

absl::StatusOr<Mailbox> Mailbox::Allocate(Gpu& gpu, const Plan& plan) {
  const MailboxPlan& sizes = plan.mailbox;
  TIERLINE_ASSIGN(const Arena pinned, gpu.AllocatePinned(sizes.bytes(plan.vram)));
  Scratch room(pinned);
  room.Take<uint8_t>(sizes.exchange_bytes);
  Mailbox mailbox{pinned.Slice(0, sizes.exchange_bytes), room.Take<Note>(1),
                  room.Take<gpu::Alarms>(1), room.Take<gpu::ExpertEntry>(plan.vram.most_experts)};
  *mailbox.alarms = {};
  for (UploadList& list : mailbox.uploads) {
    auto* count = room.Take<int32_t>(1);
    auto* moves = room.Take<gpu::Move>(sizes.moves(plan.vram));
    list = {count, moves, room.Take<uint8_t>(sizes.wave_experts * plan.vram.largest_expert)};
    list.Clear();
  }
  return mailbox;
}

}  // namespace tierline
