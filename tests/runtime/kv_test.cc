#include <sys/resource.h>

#include <csignal>
#include <list>
#include <thread>

#include "io/sizes.h"
#include "tests/runtime/kv_host.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

// Writes past this size fail, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes, sighandler_t on_excess = SIG_IGN) {
    std::signal(SIGXFSZ, on_excess);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

class KvTest : public testing::Test {
 protected:
  api::Settings Spilling() const {
    return {{"ram", "least"}, {"kv-ram", "16M"}, {"kv-folder", folder_.path()}};
  }
  absl::Status Park(const TestSequence& sequence) const {
    return ToStatus(tierline_sequence_park(sequence.handle.get(), path_.c_str()));
  }
  absl::Status Restore(const Host& host, TestSequence& sequence) const {
    return ToStatus(
        api::Make(sequence.handle, tierline_sequence_restore, host.model(), path_.c_str())
            .release());
  }
  static void SaveState(TestSequence& sequence, Random& random) {
    std::vector<uint8_t>& state = sequence.states[sequence.tokens()];
    state.resize(kTestStateBytes);
    random.Fill(state);
    ASSERT_OK(
        ToStatus(tierline_kv_save_state(sequence.handle.get(), sequence.tokens(), state.data())));
    if (sequence.states.size() > kTestCheckpoints) sequence.states.erase(sequence.states.begin());
  }
  static void ExpectState(const TestSequence& sequence) {
    std::vector<uint8_t> state(kTestStateBytes, 1);
    int64_t tokens = -1;
    ASSERT_OK(ToStatus(tierline_kv_load_state(sequence.handle.get(), state.data(), &tokens)));
    EXPECT_EQ(tokens, sequence.states.empty() ? 0 : sequence.states.rbegin()->first);
    EXPECT_TRUE(state == (sequence.states.empty() ? std::vector<uint8_t>(kTestStateBytes)
                                                  : sequence.states.rbegin()->second));
  }

  static void Exercise(const Host& host, bool with_state, uint64_t seed) {
    Random random(seed);
    std::list<TestSequence> sequences;
    sequences.emplace_back(host);
    for (int step = 0; step < 300; ++step) {
      TestSequence& one = *std::next(sequences.begin(), random.Below(std::ssize(sequences)));
      const int64_t choice = random.Below(12);
      if (choice == 0) {
        TestSequence& child = sequences.emplace_back(host);
        ASSERT_EQ(api::Make(child.handle, tierline_sequence_fork, one.handle.get()), nullptr);
        child.lanes = one.lanes;
        child.states = one.states;
      } else if (choice == 1) {
        const int64_t wanted = std::max<int64_t>(one.tokens() - random.Below(30), 0);
        const auto after = one.states.upper_bound(wanted);
        ASSERT_OK(one.RollBack(wanted, !with_state                   ? wanted
                                       : after == one.states.begin() ? 0
                                                                     : std::prev(after)->first));
      } else if (choice < 5 && with_state) {
        SaveState(one, random);
      } else {
        ASSERT_OK(one.Grow(choice == 5 ? random.Below(500) : 1, random));
      }
      ASSERT_OK(one.Check(step % 50 == 0 ? 400 : 6, random));
      if (with_state) ExpectState(one);
      if (sequences.size() > 4) sequences.pop_front();
    }
  }

  TempFolder folder_;
  const fs::path path_ = folder_ / "parked";
  Random random_{1};
};

TEST_F(KvTest, ThreadsSeeWhatPlainVectorsHoldAndFreeEverything) {
  for (const bool with_state : {false, true}) {
    const Host host(Spilling());
    DefineKv(host, with_state);
    {
      const std::array threads = {std::jthread(Exercise, std::cref(host), with_state, 1),
                                  std::jthread(Exercise, std::cref(host), with_state, 2)};
    }
    EXPECT_GT(host.Count(TIERLINE_KV, TIERLINE_MISSES), 0);
    EXPECT_EQ(host.Count(TIERLINE_KV, TIERLINE_RESIDENT_BYTES), 0);
    EXPECT_TRUE(fs::is_empty(folder_.path()));
  }
}

TEST_F(KvTest, ASharedPrefixTakesNoRoomAndAGatherReadsOnlyItsBlocks) {
  const Host host(Spilling());
  DefineKv(host, false);
  TestSequence parent(host);
  ASSERT_OK(parent.Grow(200, random_));
  const int64_t held = host.Count(TIERLINE_KV, TIERLINE_RESIDENT_BYTES);
  api::Sequence child;
  ASSERT_EQ(api::Make(child, tierline_sequence_fork, parent.handle.get()), nullptr);
  EXPECT_EQ(host.Count(TIERLINE_KV, TIERLINE_RESIDENT_BYTES), held);

  ASSERT_OK(parent.Grow(4000, random_));
  const int64_t read = host.Count(TIERLINE_KV, TIERLINE_READ_BYTES);
  std::vector<uint8_t> out(size_t{2} * 8192);
  for (int repeat = 0; repeat < 2; ++repeat)
    ASSERT_OK(ToStatus(
        tierline_kv_gather(child.get(), 0, std::array<int64_t, 2>{3, 17}.data(), 2, out.data())));
  EXPECT_EQ(host.Count(TIERLINE_KV, TIERLINE_READ_BYTES) - read, 2 * 8192);
}

TEST_F(KvTest, AFullStoreOrDiskRefusesAnAppendAndLosesNothing) {
  for (const bool spills : {false, true}) {
    const Host host(spills ? Spilling() : api::Settings{{"ram", "least"}, {"kv-ram", "16M"}});
    DefineKv(host, false);
    TestSequence sequence(host);
    ASSERT_OK(sequence.Grow(101, random_));
    const FileSizeLimit limit(2 * kMiB);
    EXPECT_THAT(sequence.Grow(9000, random_),
                FailsWith(spills ? "cannot write" : "name a kv-folder"));
    ASSERT_OK(sequence.Check(100, random_));
    ASSERT_OK(sequence.Grow(50, random_));
    ASSERT_OK(sequence.Check(100, random_));
  }
}

TEST_F(KvTest, AParkedSequenceComesBackInAnotherRunAndIsPrivate) {
  Host first(Spilling());
  DefineKv(first, true);
  TestSequence sequence(first);
  for (const int64_t tokens : {1501, 1000, 1}) {
    ASSERT_OK(sequence.Grow(tokens, random_));
    SaveState(sequence, random_);
  }
  first.Close();
  ASSERT_OK(Park(sequence));
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  const Host second(Spilling());
  DefineKv(second, true);
  ASSERT_OK(Restore(second, sequence));
  ASSERT_OK(sequence.Check(2000, random_));
  ExpectState(sequence);
  ASSERT_OK(sequence.RollBack(2000, 1501));
  ExpectState(sequence);
}

TEST_F(KvTest, AKillOrAFullDiskLeavesTheOldFileWhole) {
  const Host host({{"ram", "least"}, {"kv-ram", "32M"}, {"threads", "1"}});
  DefineKv(host, false);
  TestSequence sequence(host);
  ASSERT_OK(sequence.Grow(9, random_));
  ASSERT_OK(Park(sequence));
  const std::string old = ReadFile(path_);
  ASSERT_OK(sequence.Grow(1000, random_));
  EXPECT_EXIT((FileSizeLimit(kMiB, [](int) { std::raise(SIGKILL); }), Park(sequence).IgnoreError()),
              testing::KilledBySignal(SIGKILL), "");
  const FileSizeLimit limit(kMiB);
  EXPECT_THAT(Park(sequence), FailsWith("cannot write"));
  EXPECT_EQ(ReadFile(path_), old);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(KvTest, ADamagedOrForeignFileIsRefusedByItsCause) {
  const Host host(Spilling());
  DefineKv(host, false);
  TestSequence sequence(host);
  ASSERT_OK(sequence.Grow(300, random_));
  ASSERT_OK(Park(sequence));
  const std::string good = ReadFile(path_);

  const Host other_lanes(Spilling());
  DefineKv(other_lanes, true);
  EXPECT_THAT(Restore(other_lanes, sequence), FailsWith("lanes or its state differ"));
  ASSERT_OK(WriteRandomModel(TinyBlueprint(), 2, folder_ / "tuned.gguf",
                             [](int64_t, int64_t) { return absl::OkStatus(); }));
  const Host other_model(Spilling(), folder_ / "tuned.gguf");
  DefineKv(other_model, false);
  EXPECT_THAT(Restore(other_model, sequence), FailsWith("another model"));

  for (const auto& [offset, cause] : {std::pair<size_t, const char*>(2, "not a parked sequence"),
                                      {8, "version"},
                                      {17, "header is damaged"},
                                      {100, "header is damaged"},
                                      {500'000, "checksum is wrong"},
                                      {good.size() - 1, "checksum is wrong"}}) {
    std::string bad = good;
    bad[offset] ^= 4;
    WriteFile(path_, bad);
    EXPECT_THAT(Restore(host, sequence), FailsWith(cause)) << offset;
  }
  for (const size_t length : {size_t{20}, size_t{90}, good.size() - 1}) {
    WriteFile(path_, good.substr(0, length));
    EXPECT_THAT(Restore(host, sequence), FailsWith("truncated")) << length;
  }
  EXPECT_EQ(host.Count(TIERLINE_KV, TIERLINE_RESIDENT_BYTES), 0);
}

// Follows docs/formats.md, so that a change to the format cannot pass unnoticed.
TEST_F(KvTest, VersionOneHasItsDocumentedLayout) {
  const Host host(Spilling());
  DefineKv(host, false);
  TestSequence sequence(host);
  ASSERT_OK(sequence.Grow(5, random_));
  ASSERT_OK(Park(sequence));
  const std::string file = ReadFile(path_);
  std::array<int64_t, 16> words{};
  std::memcpy(words.data(), file.data(), sizeof(words));
  const auto any = testing::_;
  EXPECT_EQ(file.substr(0, 8), "TIERL-KV");
  EXPECT_THAT(words,
              testing::ElementsAre(any, 1, 16, any, 0, 3, 2048, 1, 1088, 1, 256, 4, 5, 5, 1, any));
  std::string rows;
  for (const auto& lane : sequence.lanes) rows.append(lane.begin(), lane.end());
  EXPECT_TRUE(file.substr(128, file.size() - 136) == rows);
}

TEST_F(KvTest, BadArgumentsAreErrors) {
  const Host without({{"ram", "least"}});
  EXPECT_THAT(ToStatus(tierline_kv_define(without.model(), kTestLanes.data(), 3, 0, 0)),
              FailsWith("with kv-ram"));
  const Host host(Spilling());
  api::Sequence early;
  EXPECT_THAT(ToStatus(api::Make(early, tierline_sequence_create, host.model()).release()),
              FailsWith("define first"));
  const tierline_kv_lane huge{kMiB, 1, 1};
  EXPECT_THAT(ToStatus(tierline_kv_define(host.model(), &huge, 1, 0, 0)), FailsWith("at most 256"));
  DefineKv(host, false);
  const TestSequence sequence(host);
  int64_t word = 0;
  EXPECT_THAT(ToStatus(tierline_kv_gather(sequence.handle.get(), 0, &word, 1, &word)),
              FailsWith("no block 0"));
  EXPECT_THAT(ToStatus(tierline_kv_append(sequence.handle.get(), 3, &word, 1)),
              FailsWith("no lane 3"));
  EXPECT_THAT(ToStatus(tierline_kv_save_state(sequence.handle.get(), 0, &word)),
              FailsWith("without a state"));
}

}  // namespace
}  // namespace tierline
