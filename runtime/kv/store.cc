#include "runtime/kv/store.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cstring>

#include "io/reserve.h"
#include "io/sizes.h"

namespace tierline {
namespace {

constexpr int kMostLanes = 4096;
constexpr int kMostCheckpoints = 1024;
constexpr size_t kBlocksAtOnce = 4096;

int64_t BytesIn(const KvRun& run, int64_t block) {
  return std::min(run.block_bytes, run.bytes - block * run.block_bytes);
}

// What lies past a run's end is another sequence's, or was rolled back.
void CopyBlock(const KvRun& run, int64_t block, const uint8_t* page, uint8_t* out) {
  std::fill(std::copy_n(page, BytesIn(run, block), out), out + run.block_bytes, 0);
}

absl::Status CheckBlocks(const KvRun& run, std::span<const int64_t> blocks) {
  for (const int64_t block : blocks) {
    if (block < 0 || block >= std::ssize(run.pages))
      return BadArgument("there is no block %d; the lane has %d", block, run.pages.size());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status KvLayout::Check() const {
  if (lanes.size() > kMostLanes) return BadArgument("KV can have at most %d lanes", kMostLanes);
  for (const tierline_kv_lane& lane : lanes) {
    if (lane.row_bytes < 1 || lane.block_rows < 1 || lane.tokens_per_row < 1 ||
        lane.row_bytes > KvPages::kMostPageBytes / lane.block_rows) {
      return BadArgument("a lane's sizes must be positive, and its block at most %s",
                         FormatSize(KvPages::kMostPageBytes));
    }
  }
  if (state_bytes < 0 || state_bytes > 64 * kGiB)
    return BadArgument("a state can have up to 64 GiB");
  if (state_bytes > 0 && (checkpoints < 1 || checkpoints > kMostCheckpoints))
    return BadArgument("a sequence with a state keeps from 1 to %d checkpoints", kMostCheckpoints);
  return absl::OkStatus();
}

int64_t KvLayout::PageBytes() const {
  int64_t bytes = lanes.empty() ? KvPages::kMostPageBytes : 0;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) bytes = std::max(bytes, BlockBytes(lane));
  return RoundUp(bytes, 16);
}

absl::Status KvStore::CheckLane(int lane) const {
  if (lane >= 0 && lane < std::ssize(layout_.lanes)) return absl::OkStatus();
  return BadArgument("there is no lane %d; the KV store has %d", lane, layout_.lanes.size());
}

std::pair<int64_t, int64_t> KvStore::UsedBytes() {
  const absl::MutexLock lock(&mutex_);
  return {pages_->ram_bytes(), pages_->vram_bytes()};
}

KvSequence KvStore::Create() const {
  KvSequence sequence;
  for (int lane = 0; lane < std::ssize(layout_.lanes); ++lane)
    sequence.lanes.push_back({layout_.BlockBytes(lane)});
  return sequence;
}

KvRun KvStore::EmptyState() const { return {layout_.PageBytes()}; }

absl::StatusOr<KvSequence> KvStore::Fork(const KvSequence& parent) {
  KvSequence child = Create();
  absl::Cleanup discard = [&] { Free(child); };
  const absl::MutexLock lock(&mutex_);
  const auto share = [&](const KvRun& from, KvRun& to) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    KvRun copy = from;
    TIERLINE_TRY(pages_->Share(from.pages));
    to = std::move(copy);
    return absl::OkStatus();
  };
  for (size_t lane = 0; lane < parent.lanes.size(); ++lane)
    TIERLINE_TRY(share(parent.lanes[lane], child.lanes[lane]));
  for (const auto& [tokens, state] : parent.states)
    TIERLINE_TRY(share(state, child.states[tokens]));
  std::move(discard).Cancel();
  return child;
}

void KvStore::Truncate(KvRun& run, int64_t bytes) {
  run.bytes = std::min(run.bytes, bytes);
  const size_t kept = run.bytes > 0 ? CeilDiv(run.bytes, run.block_bytes) : 0;
  for (const Page page : std::span(run.pages).subspan(kept)) pages_->Release(page);
  run.pages.resize(kept);
  if (kept < run.pages.capacity() / 2) run.pages.shrink_to_fit();
}

void KvStore::Free(KvSequence& sequence) { RollBack(sequence, -1); }

int64_t KvStore::RollBack(KvSequence& sequence, int64_t tokens) {
  const absl::MutexLock lock(&mutex_);
  while (!sequence.states.empty() && sequence.states.rbegin()->first > tokens)
    Truncate(sequence.states.extract(std::prev(sequence.states.end())).mapped(), 0);
  // A state cannot be rewound, so the rows go back to where one was saved.
  if (layout_.state_bytes > 0)
    tokens = sequence.states.empty() ? 0 : sequence.states.rbegin()->first;
  tokens = std::max<int64_t>(tokens, 0);
  int64_t kept = tokens;
  for (size_t lane = 0; lane < sequence.lanes.size(); ++lane) {
    const tierline_kv_lane& shape = layout_.lanes[lane];
    const int64_t rows = sequence.lanes[lane].bytes / shape.row_bytes;
    Truncate(sequence.lanes[lane], std::min(rows, tokens / shape.tokens_per_row) * shape.row_bytes);
    kept = std::min(kept, (rows + 1) * shape.tokens_per_row - 1);
  }
  return kept;
}

int64_t KvStore::Rows(const KvSequence& sequence, int lane) {
  const absl::MutexLock lock(&mutex_);
  return sequence.lanes[lane].bytes / layout_.lanes[lane].row_bytes;
}

absl::Status KvStore::OwnLastPage(KvRun& run) {
  if (!pages_->IsShared(run.pages.back())) return absl::OkStatus();
  std::vector<uint8_t> bytes(run.bytes % run.block_bytes);
  TIERLINE_TRY(ReadRange(run, std::ssize(run.pages) - 1, bytes));
  TIERLINE_ASSIGN(Page spare, pages_->New());
  const absl::Cleanup release = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { pages_->Release(spare); };
  TIERLINE_ASSIGN(uint8_t* room, pages_->ToWrite(spare));
  std::ranges::copy(bytes, room);
  std::swap(run.pages.back(), spare);
  return absl::OkStatus();
}

absl::Status KvStore::Write(KvRun& run, std::span<const uint8_t> bytes) {
  absl::Cleanup undo = [&, before = run.bytes]()
                           ABSL_NO_THREAD_SAFETY_ANALYSIS { Truncate(run, before); };
  while (!bytes.empty()) {
    const int64_t filled = run.bytes % run.block_bytes;
    if (filled > 0) {
      TIERLINE_TRY(OwnLastPage(run));
    } else {
      Reserve(run.pages, run.pages.size() + 1);
      TIERLINE_ASSIGN(const Page page, pages_->New());
      run.pages.push_back(page);
    }
    TIERLINE_ASSIGN(uint8_t* room, pages_->ToWrite(run.pages.back()));
    const int64_t some = std::min(run.block_bytes - filled, std::ssize(bytes));
    std::memcpy(room + filled, bytes.data(), some);
    bytes = bytes.subspan(some);
    run.bytes += some;
  }
  std::move(undo).Cancel();
  return absl::OkStatus();
}

absl::Status KvStore::Append(KvRun& run, std::span<const uint8_t> bytes) {
  const absl::MutexLock lock(&mutex_);
  return Write(run, bytes);
}

absl::Status KvStore::Gather(const KvRun& run, std::span<const int64_t> blocks, uint8_t* out) {
  const absl::MutexLock lock(&mutex_);
  TIERLINE_TRY(CheckBlocks(run, blocks));
  std::vector<Page> pages;
  for (size_t first = 0; first < blocks.size(); first += kBlocksAtOnce) {
    const auto some = blocks.subspan(first, std::min(kBlocksAtOnce, blocks.size() - first));
    pages.resize(some.size());
    std::ranges::transform(some, pages.begin(), [&](int64_t block) { return run.pages[block]; });
    TIERLINE_TRY(pages_->Read(pages, true, [&](size_t i, const uint8_t* page) {
      CopyBlock(run, some[i], page, out + (first + i) * run.block_bytes);
    }));
  }
  return absl::OkStatus();
}

absl::Status KvStore::ListGather(const KvRun& run, std::span<const int64_t> blocks, uint8_t* out,
                                 UploadList& fills, UploadList& copies) {
  const absl::MutexLock lock(&mutex_);
  TIERLINE_TRY(CheckBlocks(run, blocks));
  KvPages& all = *pages_;
  all.StartVramRound();
  const auto is_whole = [&](size_t i) { return BytesIn(run, blocks[i]) == run.block_bytes; };
  std::vector<size_t> positions;
  std::vector<Page> missed;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (const uint8_t* copy = is_whole(i) ? all.InVram(run.pages[blocks[i]]) : nullptr) {
      copies.AddPinned(out + i * run.block_bytes, copy, run.block_bytes);
    } else {
      positions.push_back(i);
      missed.push_back(run.pages[blocks[i]]);
    }
  }
  counters_.vram_hits += std::ssize(blocks) - std::ssize(missed);
  counters_.uploads += std::ssize(missed);
  counters_.upload_bytes += std::ssize(missed) * run.block_bytes;
  return all.Read(missed, true, [&](size_t miss, const uint8_t* page) {
    const size_t i = positions[miss];
    uint8_t* staged = fills.Stage(run.block_bytes);
    CopyBlock(run, blocks[i], page, staged);
    const uint8_t* copy = is_whole(i) ? all.AdmitToVram(missed[miss]) : nullptr;
    if (copy != nullptr) fills.AddPinned(copy, staged, run.block_bytes);
    copies.AddPinned(out + i * run.block_bytes, copy != nullptr ? copy : staged, run.block_bytes);
  });
}

void KvStore::ForgetVram() {
  const absl::MutexLock lock(&mutex_);
  pages_->ForgetVram();
}

absl::Status KvStore::ReadRange(const KvRun& run, int64_t first_block, std::span<uint8_t> out) {
  const auto pages =
      std::span(run.pages).subspan(first_block, CeilDiv(std::ssize(out), run.block_bytes));
  return pages_->Read(pages, false, [&](size_t i, const uint8_t* page) {
    const auto rest = out.subspan(i * run.block_bytes);
    std::copy_n(page, std::min(run.block_bytes, std::ssize(rest)), rest.begin());
  });
}

absl::Status KvStore::Copy(const KvRun& run, int64_t first_block, std::span<uint8_t> out) {
  const absl::MutexLock lock(&mutex_);
  return ReadRange(run, first_block, out);
}

absl::Status KvStore::SaveState(KvSequence& sequence, int64_t tokens, const uint8_t* state) {
  const absl::MutexLock lock(&mutex_);
  if (layout_.state_bytes == 0) return BadArgument("the KV store was defined without a state");
  if (const int64_t least = sequence.states.empty() ? 0 : sequence.states.rbegin()->first;
      tokens < least)
    return BadArgument("a state of %d tokens cannot follow one of %d; roll back first", tokens,
                       least);
  KvRun saved = EmptyState();
  const absl::Cleanup release = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { Truncate(saved, 0); };
  TIERLINE_TRY(Write(saved, std::span(state, layout_.state_bytes)));
  std::swap(sequence.states[tokens], saved);
  if (std::ssize(sequence.states) > layout_.checkpoints)
    Truncate(sequence.states.extract(sequence.states.begin()).mapped(), 0);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> KvStore::LoadState(const KvSequence& sequence, uint8_t* state) {
  const absl::MutexLock lock(&mutex_);
  if (sequence.states.empty()) {
    std::fill_n(state, layout_.state_bytes, 0);
    return 0;
  }
  const auto& [tokens, saved] = *sequence.states.rbegin();
  TIERLINE_TRY(ReadRange(saved, 0, std::span(state, layout_.state_bytes)));
  return tokens;
}

}  // namespace tierline
