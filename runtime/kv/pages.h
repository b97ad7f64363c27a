// Pages of KV, counted by reference, in VRAM, RAM and a file that has no name.
//
// RAM or the file always has a page's bytes; VRAM only ever has a copy.
#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "policies/clock.h"
#include "runtime/unit_cache.h"

namespace tierline {

using Page = int32_t;

// For one thread at a time.
class KvPages {
 public:
  static constexpr int64_t kMostPageBytes = 256 << 10;
  static constexpr int64_t kLeastRamBytes = 16 << 20;

  struct Setup {
    int64_t page_bytes;
    Arena ram;
    Arena vram;
    int64_t bookkeeping_bytes;
    std::filesystem::path folder;  // If empty, nothing spills.
    std::unique_ptr<Reader> reader;
    ClassCounters& counters;
    Timeline& timeline;
  };
  static absl::StatusOr<std::unique_ptr<KvPages>> Make(Setup setup);

  // Each reference is charged to the budget for bookkeeping.
  absl::StatusOr<Page> New();
  absl::Status Share(std::span<const Page> pages);
  void Release(Page page);
  bool IsShared(Page page) const { return pages_[page].references > 1; }

  // Valid until the next call. A new page's bytes are unspecified.
  absl::StatusOr<uint8_t*> ToWrite(Page page);
  // Calls take(i, bytes) for each page, in any order. Those from the file stay in RAM if `keep`.
  absl::Status Read(std::span<const Page> pages, bool keep,
                    absl::FunctionRef<void(size_t, const uint8_t*)> take);

  // Addresses that these two return stay good until the next round.
  void StartVramRound() { ++round_; }
  uint8_t* InVram(Page page);
  uint8_t* AdmitToVram(Page page);  // Null if there is no room.
  void ForgetVram();

  int64_t page_bytes() const { return page_bytes_; }
  int64_t ram_bytes() const { return (ram_.size() - ram_.free_slots()) * page_bytes_; }
  int64_t vram_bytes() const { return (vram_.size() - vram_.free_slots()) * page_bytes_; }

 private:
  struct Places {
    int32_t references = 0;
    int32_t ram = -1;  // Of a free page, the next free one.
    int32_t vram = -1;
    int32_t file = -1;
  };

  explicit KvPages(Setup& setup);
  absl::Status Charge(int64_t pages, int64_t references) const;
  absl::StatusOr<uint8_t*> AdmitToRam(Page page);
  absl::Status WriteBackFrom(int32_t slot);
  void DropCopies(Places& places);
  uint8_t* RamSlot(int32_t slot) const { return pool_ + slot * page_bytes_; }

  const int64_t page_bytes_;
  const int64_t file_page_bytes_;
  const int buffer_pages_;
  const int64_t bookkeeping_bytes_;
  const Arena ram_arena_;
  const Arena vram_arena_;
  uint8_t* const read_buffers_;
  uint8_t* const write_buffers_;
  uint8_t* const pool_;
  ClassCounters& counters_;
  Timeline& timeline_;

  Clock ram_;
  Clock vram_;
  std::vector<uint32_t> vram_rounds_;  // When each slot was last handed out.
  uint32_t round_ = 1;
  std::deque<Places> pages_;
  Page first_free_ = -1;
  std::vector<int32_t> free_in_file_;  // Has room for all, so that Release cannot fail.
  int32_t file_pages_ = 0;
  int64_t references_ = 0;

  Files files_;
  std::deque<ReadGroup> reads_;
  ReadQueue queue_;
};

}  // namespace tierline
