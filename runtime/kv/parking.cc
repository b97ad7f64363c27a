#include "runtime/kv/parking.h"

#include <absl/cleanup/cleanup.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "io/atomic_file.h"
#include "io/sizes.h"

namespace tierline {
namespace {

using Words = std::vector<int64_t>;

constexpr auto kMagic = std::bit_cast<int64_t>(std::array{'T', 'I', 'E', 'R', 'L', '-', 'K', 'V'});
constexpr int64_t kVersion = 1;
constexpr int64_t kMostHeaderWords = 1 << 15;
// Small enough to still be in the second-level cache when it is copied, after it was summed.
constexpr int64_t kPieceBytes = 256 * kKiB;

// The first words of a file.
enum Field : uint8_t { kMagicField, kVersionField, kWordsField, kModelField, kFields };

std::span<uint8_t> BytesOf(std::span<int64_t> words) {
  return {reinterpret_cast<uint8_t*>(words.data()), words.size_bytes()};
}

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void Add(std::span<const uint8_t> bytes) {
    XXH3_64bits_update(&state_, bytes.data(), bytes.size());
  }
  int64_t value() const { return static_cast<int64_t>(XXH3_64bits_digest(&state_)); }

 private:
  XXH3_state_t state_{};
};

int64_t ChecksumOf(std::span<int64_t> words) {
  return static_cast<int64_t>(XXH3_64bits(words.data(), words.size_bytes()));
}

// What the rows mean. How they are cut into blocks may differ between runs.
Words Meaning(const KvLayout& layout) {
  Words words = {layout.state_bytes, std::ssize(layout.lanes)};
  for (const tierline_kv_lane& lane : layout.lanes)
    words.insert(words.end(), {lane.row_bytes, lane.tokens_per_row});
  return words;
}

absl::StatusOr<Words> ReadHeader(const File& file) {
  Words header(kFields);
  if (file.size() >= 8)
    TIERLINE_TRY(file.Read(0, BytesOf(header).first(std::min<int64_t>(file.size(), 8 * kFields))));
  if (header[kMagicField] != kMagic) return BadFile("it is not a parked sequence");
  if (file.size() < 8 * kFields) return file.EndsEarly(8 * kFields);
  if (header[kVersionField] != kVersion)
    return Unsupported("it has version %d of the format; this release reads %d",
                       header[kVersionField], kVersion);
  if (header[kWordsField] <= kFields || header[kWordsField] > kMostHeaderWords)
    return BadFile("its header is damaged");
  header.resize(header[kWordsField]);
  TIERLINE_TRY(file.Read(0, BytesOf(header)));
  const int64_t stored = header.back();
  header.pop_back();
  if (stored != ChecksumOf(header)) return BadFile("its header is damaged");
  return header;
}

// Reads a file from front to back, with the rest of a buffer always on its way.
class PieceReader {
 public:
  PieceReader(const Parking& parking, const Files& files, std::unique_ptr<Reader> reader,
              int64_t start)
      : parking_(parking),
        size_(files[0]->size()),
        position_(start),
        requested_(start / kPieceBytes),
        reads_(parking.buffer.size() / kPieceBytes),
        queue_(files, std::move(reader), &parking.timeline) {}

  // From 1 to `most` bytes, valid until the next call.
  absl::StatusOr<std::span<const uint8_t>> Next(int64_t most) {
    const int64_t piece = position_ / kPieceBytes;
    const int64_t pieces = std::ssize(reads_);
    std::vector<ReadRequest> requests;
    for (; requested_ < piece + pieces && requested_ * kPieceBytes < size_; ++requested_) {
      const Extent extent{0, requested_ * kPieceBytes,
                          std::min(kPieceBytes, size_ - requested_ * kPieceBytes)};
      requests.push_back({extent, parking_.buffer.data() + requested_ % pieces * kPieceBytes,
                          &reads_[requested_ % pieces]});
      parking_.counters.read_bytes += extent.paged_bytes();
    }
    queue_.Submit(requests, Priority::kDemand);
    const ReadGroup& read = reads_[piece % pieces];
    Stall(queue_, parking_.counters, parking_.timeline, [&] { return read.done(); });
    TIERLINE_TRY(read.status());
    const int64_t bytes = std::min(most, (piece + 1) * kPieceBytes - position_);
    return std::span(parking_.buffer.data() +
                         std::exchange(position_, position_ + bytes) % (pieces * kPieceBytes),
                     bytes);
  }

 private:
  const Parking& parking_;
  int64_t size_;
  int64_t position_;
  int64_t requested_;
  std::deque<ReadGroup> reads_;
  ReadQueue queue_;
};

absl::Status Load(const Parking& parking, const Files& files, KvSequence& sequence) {
  const File& file = *files[0];
  const KvLayout& layout = parking.store.layout();
  TIERLINE_ASSIGN(const Words header, ReadHeader(file));
  if (std::bit_cast<uint64_t>(header[kModelField]) != parking.fingerprint)
    return BadFile("it was parked by another model");
  const Words meaning = Meaning(layout);
  auto rest = std::span(header).subspan(kFields);
  if (rest.size() < meaning.size() + layout.lanes.size() ||
      !std::ranges::equal(meaning, rest.first(meaning.size())))
    return BadFile("its lanes or its state differ from this KV store's");
  rest = rest.subspan(meaning.size());

  std::vector<std::pair<KvRun*, int64_t>> runs;
  const int64_t start = 8 * (std::ssize(header) + 1);
  int64_t end = start;
  for (size_t i = 0; i < rest.size(); ++i) {
    const bool is_lane = i < layout.lanes.size();
    if (rest[i] < 0 || rest[i] > int64_t{1} << 32 ||
        (!is_lane && (layout.state_bytes == 0 || sequence.states.contains(rest[i]))))
      return BadFile("its header is damaged");
    KvRun& run =
        is_lane ? sequence.lanes[i] : sequence.states[rest[i]] = parking.store.EmptyState();
    end +=
        runs.emplace_back(&run, is_lane ? rest[i] * layout.lanes[i].row_bytes : layout.state_bytes)
            .second;
  }
  if (file.size() < end + 8) return file.EndsEarly(end + 8);

  TIERLINE_ASSIGN(auto method, MakeReader(parking.io));
  PieceReader reader(parking, files, std::move(method), start);
  Checksum checksum;
  for (auto [run, left] : runs) {
    while (left > 0) {
      TIERLINE_ASSIGN(const auto bytes, reader.Next(left));
      checksum.Add(bytes);
      TIERLINE_TRY(parking.store.Append(*run, bytes));
      left -= std::ssize(bytes);
    }
  }
  int64_t stored = 0;
  TIERLINE_TRY(file.Read(end, BytesOf({&stored, 1})));
  return stored == checksum.value() ? absl::OkStatus()
                                    : BadFile("it is damaged: its checksum is wrong");
}

}  // namespace

absl::Status Parking::Park(const KvSequence& sequence, const std::filesystem::path& path) const {
  TIERLINE_ASSIGN(KvSequence frozen, store.Fork(sequence));
  const absl::Cleanup thaw = [&] { store.Free(frozen); };
  Words header = {kMagic, kVersion, 0, static_cast<int64_t>(fingerprint)};
  std::ranges::copy(Meaning(store.layout()), std::back_inserter(header));
  std::vector<const KvRun*> runs;
  for (int lane = 0; lane < std::ssize(frozen.lanes); ++lane) {
    header.push_back(store.Rows(frozen, lane));
    runs.push_back(&frozen.lanes[lane]);
  }
  for (const auto& [tokens, state] : frozen.states) {
    header.push_back(tokens);
    runs.push_back(&state);
  }
  header[kWordsField] = std::ssize(header) + 1;
  header.push_back(ChecksumOf(header));

  TIERLINE_ASSIGN(const auto file, AtomicFile::Create(path, AtomicFile::kPrivate));
  TIERLINE_TRY(file->Append(BytesOf(header)));
  Checksum checksum;
  for (const KvRun* run : runs) {
    const int64_t blocks = kMiB / run->block_bytes;
    for (int64_t first = 0; first < std::ssize(run->pages); first += blocks) {
      const std::span bytes(buffer.data(), std::min(blocks * run->block_bytes,
                                                    run->bytes - first * run->block_bytes));
      TIERLINE_TRY(store.Copy(*run, first, bytes));
      checksum.Add(bytes);
      TIERLINE_TRY(file->Append(bytes));
      counters.written_bytes += std::ssize(bytes);
    }
  }
  int64_t sum = checksum.value();
  TIERLINE_TRY(file->Append(BytesOf({&sum, 1})));
  return file->Commit();
}

absl::StatusOr<KvSequence> Parking::Restore(const std::filesystem::path& path) const {
  Files files;
  TIERLINE_ASSIGN(files.emplace_back(), File::Open(path));
  KvSequence sequence = store.Create();
  absl::Cleanup discard = [&] { store.Free(sequence); };
  TIERLINE_TRY(WithContext("cannot restore " + path.string(), Load(*this, files, sequence)));
  std::move(discard).Cancel();
  return sequence;
}

}  // namespace tierline
