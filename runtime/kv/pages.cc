#include "runtime/kv/pages.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cstring>

#include "io/reserve.h"
#include "io/sizes.h"

namespace tierline {
namespace {

constexpr int64_t kBufferBytes = kMiB;  // For reads, and again for writes.
// Its record, its place in a free list, and that vector's spare room.
constexpr int64_t kBytesPerPage = 26;
constexpr int64_t kBytesPerReference = 2 * sizeof(Page);

int32_t SlotsIn(int64_t bytes, int64_t page_bytes) {
  return static_cast<int32_t>(std::min<int64_t>(bytes / page_bytes, INT32_MAX));
}

}  // namespace

KvPages::KvPages(Setup& setup)
    : page_bytes_(setup.page_bytes),
      file_page_bytes_(RoundUp(page_bytes_, kPageBytes)),
      buffer_pages_(std::min(SlotsIn(kBufferBytes, file_page_bytes_), kMaxReadsInFlight)),
      bookkeeping_bytes_(setup.bookkeeping_bytes),
      ram_arena_(std::move(setup.ram)),
      vram_arena_(std::move(setup.vram)),
      read_buffers_(ram_arena_.data()),
      write_buffers_(read_buffers_ + kBufferBytes),
      pool_(write_buffers_ + kBufferBytes),
      counters_(setup.counters),
      timeline_(setup.timeline),
      // Room that is left untouched pays for the clock.
      ram_(SlotsIn(ram_arena_.size() - 2 * kBufferBytes, page_bytes_ + Clock::kBytesPerSlot)),
      vram_(std::min(SlotsIn(vram_arena_.size(), page_bytes_), SlotsIn(bookkeeping_bytes_, 64))),
      vram_rounds_(vram_.size()),
      reads_(buffer_pages_),
      queue_(files_, std::move(setup.reader), &timeline_) {}

absl::StatusOr<std::unique_ptr<KvPages>> KvPages::Make(Setup setup) {
  std::unique_ptr<KvPages> pages(new KvPages(setup));
  // First touches would otherwise halve the speed of a restore.
  pages->ram_arena_.Slice(2 * kBufferBytes, pages->ram_.size() * pages->page_bytes_).Touch();
  if (!setup.folder.empty()) {
    TIERLINE_ASSIGN(pages->files_.emplace_back(), File::MakeTemporary(setup.folder));
  }
  return pages;
}

absl::Status KvPages::Charge(int64_t pages, int64_t references) const {
  const int64_t bytes = (std::ssize(pages_) + pages) * kBytesPerPage +
                        (references_ + references) * kBytesPerReference +
                        vram_.size() * (Clock::kBytesPerSlot + 4);
  if (bytes <= bookkeeping_bytes_ && std::ssize(pages_) < INT32_MAX) return absl::OkStatus();
  return OverBudget(
      "the KV store cannot keep track of more than %s; free a sequence or raise kv-ram",
      FormatSize(references_ * page_bytes_));
}

absl::StatusOr<Page> KvPages::New() {
  TIERLINE_TRY(Charge(first_free_ < 0 ? 1 : 0, 1));
  if (first_free_ < 0) {
    pages_.emplace_back();
    first_free_ = static_cast<Page>(pages_.size() - 1);
  }
  const Page page = first_free_;
  first_free_ = std::exchange(pages_[page].ram, -1);
  pages_[page].references = 1;
  ++references_;
  return page;
}

absl::Status KvPages::Share(std::span<const Page> pages) {
  TIERLINE_TRY(Charge(0, std::ssize(pages)));
  for (const Page page : pages) ++pages_[page].references;
  references_ += std::ssize(pages);
  return absl::OkStatus();
}

void KvPages::DropCopies(Places& places) {
  if (places.vram >= 0) vram_.Free(std::exchange(places.vram, -1));
  if (places.file >= 0) free_in_file_.push_back(std::exchange(places.file, -1));
}

void KvPages::Release(Page page) {
  --references_;
  Places& places = pages_[page];
  if (--places.references > 0) return;
  DropCopies(places);
  if (places.ram >= 0) ram_.Free(std::exchange(places.ram, -1));
  places.ram = std::exchange(first_free_, page);
}

absl::StatusOr<uint8_t*> KvPages::ToWrite(Page page) {
  Places& places = pages_[page];
  if (places.ram >= 0) {
    ram_.Use(places.ram);
  } else if (places.file >= 0) {
    TIERLINE_TRY(Read({&page, 1}, true, [](size_t, const uint8_t*) {}));
  }
  if (places.ram < 0 && places.file >= 0) return OverBudget("the KV store has no room to write in");
  if (places.ram < 0) TIERLINE_TRY(AdmitToRam(page).status());
  DropCopies(places);
  return RamSlot(places.ram);
}

absl::StatusOr<uint8_t*> KvPages::AdmitToRam(Page page) {
  if (ram_.free_slots() == 0) {
    if (files_.empty()) {
      return OverBudget("the KV store's %s of RAM are full; raise kv-ram, or name a kv-folder",
                        FormatSize(ram_bytes()));
    }
    const int32_t slot = ram_.Victim();
    Places& victim = pages_[ram_.OwnerOf(slot)];
    if (victim.file < 0) TIERLINE_TRY(WriteBackFrom(slot));
    ram_.Free(std::exchange(victim.ram, -1));
    ++counters_.evictions;
  }
  return RamSlot(pages_[page].ram = ram_.Take(page));
}

// Takes along the victims that come next, since a large write costs little more than a small one.
absl::Status KvPages::WriteBackFrom(int32_t slot) {
  const Timeline::Span span(timeline_, "drive", "write KV");
  std::vector<Places*> dirty;
  for (int ahead = 0;
       ahead < std::min(4 * buffer_pages_, ram_.size()) && std::ssize(dirty) < buffer_pages_;
       ++ahead) {
    const auto other = static_cast<int32_t>((int64_t{slot} + ahead) % ram_.size());
    Places& places = pages_[ram_.OwnerOf(other)];
    if (places.file >= 0 || ram_.WasUsed(other)) continue;
    uint8_t* buffer = write_buffers_ + std::ssize(dirty) * file_page_bytes_;
    std::fill(std::copy_n(RamSlot(other), page_bytes_, buffer), buffer + file_page_bytes_, 0);
    dirty.push_back(&places);
  }
  Reserve(free_in_file_, file_pages_ + dirty.size());
  while (free_in_file_.size() < dirty.size()) free_in_file_.push_back(file_pages_++);
  for (size_t first = 0, end = 0; first < dirty.size(); first = end) {
    const auto rooms = std::span(free_in_file_).last(dirty.size() - first);
    for (end = first + 1;
         end < dirty.size() && std::cmp_equal(rooms[end - first] - rooms[0], end - first);)
      ++end;
    const auto count = static_cast<int64_t>(end - first);
    const int64_t bytes = count * file_page_bytes_;
    TIERLINE_TRY(files_[0]->Write(rooms[0] * file_page_bytes_,
                                  std::span(write_buffers_ + first * file_page_bytes_, bytes)));
    counters_.written_bytes += bytes;
    for (size_t i = first; i < end; ++i) dirty[i]->file = rooms[i - first];
    const auto used = free_in_file_.end() - std::ssize(rooms);
    free_in_file_.erase(used, used + count);
  }
  return absl::OkStatus();
}

absl::Status KvPages::Read(std::span<const Page> pages, bool keep,
                           absl::FunctionRef<void(size_t, const uint8_t*)> take) {
  std::vector<size_t> misses;
  for (size_t i = 0; i < pages.size(); ++i) {
    if (pages_[pages[i]].ram < 0) misses.push_back(i);
  }
  counters_.hits += std::ssize(pages) - std::ssize(misses);
  counters_.misses += std::ssize(misses);
  counters_.read_bytes += std::ssize(misses) * file_page_bytes_;

  const auto buffer_of = [&](size_t miss) {
    return read_buffers_ + miss % reads_.size() * file_page_bytes_;
  };
  size_t started = 0;
  const auto start_until = [&](size_t end) {
    std::vector<ReadRequest> requests;
    for (; started < std::min(end, misses.size()); ++started) {
      requests.push_back({{0, pages_[pages[misses[started]]].file * file_page_bytes_, page_bytes_},
                          buffer_of(started),
                          &reads_[started % reads_.size()]});
    }
    queue_.Submit(requests, Priority::kDemand);
  };
  // After a failure, no read may land in a buffer that the next call uses.
  const absl::Cleanup drain = [&] {
    if (started > 0) queue_.CancelAll();
  };
  start_until(reads_.size());
  // Hits go while the misses load, and before any of them can be evicted.
  for (size_t i = 0; i < pages.size(); ++i) {
    const int32_t slot = pages_[pages[i]].ram;
    if (slot < 0) continue;
    if (keep) ram_.Use(slot);
    take(i, RamSlot(slot));
  }
  for (size_t miss = 0; miss < misses.size(); ++miss) {
    if (started - miss <= reads_.size() * 3 / 4) start_until(miss + reads_.size());
    const ReadGroup& read = reads_[miss % reads_.size()];
    Stall(queue_, counters_, timeline_, [&] { return read.done(); });
    TIERLINE_TRY(read.status());
    take(misses[miss], buffer_of(miss));
    const Page page = pages[misses[miss]];
    if (!keep || pages_[page].ram >= 0) continue;
    // With the drive full, what it holds can still be read.
    if (const auto room = AdmitToRam(page); room.ok())
      std::memcpy(*room, buffer_of(miss), page_bytes_);
  }
  return absl::OkStatus();
}

uint8_t* KvPages::InVram(Page page) {
  const int32_t slot = pages_[page].vram;
  if (slot < 0) return nullptr;
  vram_.Use(slot);
  vram_rounds_[slot] = round_;
  return vram_arena_.data() + slot * page_bytes_;
}

uint8_t* KvPages::AdmitToVram(Page page) {
  if (vram_.size() == 0 || pages_[page].vram >= 0) return nullptr;
  if (vram_.free_slots() == 0) {
    const int32_t slot = vram_.Victim();
    if (vram_rounds_[slot] == round_) return nullptr;
    vram_.Free(std::exchange(pages_[vram_.OwnerOf(slot)].vram, -1));
    ++counters_.vram_evictions;
  }
  const int32_t slot = pages_[page].vram = vram_.Take(page);
  vram_rounds_[slot] = round_;
  return vram_arena_.data() + slot * page_bytes_;
}

void KvPages::ForgetVram() {
  for (Places& places : pages_) {
    if (places.vram >= 0) vram_.Free(std::exchange(places.vram, -1));
  }
}

}  // namespace tierline
