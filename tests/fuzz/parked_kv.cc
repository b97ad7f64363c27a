// Parked sequences, through a restore.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "tests/fuzz/fuzz_target.h"

namespace tierline {
namespace {

constexpr std::array<tierline_kv_lane, 2> kLanes = {{{16, 4, 1}, {3, 5, 2}}};
constexpr int64_t kStateBytes = 100;

const Host& ModelWithKv() {
  static const Host kHost({{"ram", "1G"}, {"kv-ram", "16M"}}, SmallestModelPath());
  static const bool kDefined =
      ToStatus(tierline_kv_define(kHost.model(), kLanes.data(), 2, kStateBytes, 2)).ok();
  Require(kDefined, "the KV store can be defined");
  return kHost;
}

// Hardly any mutation would get past the checksums.
std::string WithChecksums(std::string_view input) {
  std::string file(input);
  const auto seal = [&](size_t begin, size_t end) {
    const uint64_t sum = XXH3_64bits(&file[begin], end - 8 - begin);
    std::memcpy(&file[end - 8], &sum, 8);
  };
  if (file.size() < 24) return file;
  const auto words = LoadAs<uint64_t>(reinterpret_cast<const uint8_t*>(file.data()), 2);
  if (words < 5 || words >= file.size() / 8) return file;
  seal(0, 8 * words);
  seal(8 * words, file.size());
  return file;
}

void Restore(std::string_view file) {
  api::Sequence sequence;
  if (api::Make(sequence, tierline_sequence_restore, ModelWithKv().model(), FileOf(file))) return;
  std::array<uint8_t, kStateBytes> bytes{};
  int64_t tokens = 0;
  Require(tierline_kv_load_state(sequence.get(), bytes.data(), &tokens) == nullptr &&
              tierline_sequence_roll_back(sequence.get(), tokens / 2, &tokens) == nullptr,
          "a restored sequence has its states");
  for (int lane = 0; lane < std::ssize(kLanes); ++lane) {
    Require(tierline_kv_append(sequence.get(), lane, bytes.data(), 1) == nullptr, "it can grow");
    const int64_t last =
        (tierline_sequence_rows(sequence.get(), lane) - 1) / kLanes[lane].block_rows;
    Require(tierline_kv_gather(sequence.get(), lane, &last, 1, bytes.data()) == nullptr,
            "it has its rows");
  }
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const TempFolder folder;
  api::Sequence sequence;
  Require(!api::Make(sequence, tierline_sequence_create, ModelWithKv().model()), "it can start");
  const std::vector<uint8_t> bytes(kStateBytes, 7);
  std::vector<std::string> seeds;
  for (int step = 1; step <= 3; ++step) {
    Require(tierline_sequence_park(sequence.get(), (folder / "parked").c_str()) == nullptr &&
                tierline_kv_append(sequence.get(), 0, bytes.data(), 6) == nullptr &&
                tierline_kv_append(sequence.get(), 1, bytes.data(), 3) == nullptr &&
                tierline_kv_save_state(sequence.get(), 6 * step, bytes.data()) == nullptr,
            "the seeds can be saved");
    seeds.push_back(ReadFile(folder / "parked"));
  }
  return seeds;
}

void Fuzz(std::string_view input) {
  Restore(input);
  Restore(WithChecksums(input));
  Require(ModelWithKv().Count(TIERLINE_KV, TIERLINE_RESIDENT_BYTES) == 0, "every block came back");
}

}  // namespace tierline
