// The KV store and the records of a run, from a stream.
#include "io/trace.h"
#include "tests/gpu/rig.h"
#include "tests/gpu/stream_host.h"
#include "tests/runtime/kv_host.h"

namespace tierline {
namespace {

class GpuTierKvTest : public GpuTest {
 protected:
  static absl::Status Gather(const StreamHost& host, const TestSequence& sequence, int lane,
                             std::span<const int64_t> blocks, std::vector<uint8_t>& got) {
    got.assign(blocks.size() * TestSequence::BlockBytes(lane), 0xEE);
    auto* out = host.Put<uint8_t>(got);
    TIERLINE_TRY(ToStatus(tierline_submit_kv_gather(sequence.handle.get(), lane, host.Put(blocks),
                                                    std::ssize(blocks), out, host.stream)));
    return host.Fetch(reinterpret_cast<float*>(out),
                      {reinterpret_cast<float*>(got.data()), got.size() / 4});
  }

  TempFolder folder_;
  Random random_{2};
};

TEST_F(GpuTierKvTest, BlocksComeFromAllThreeTiersAndNeverStale) {
  const StreamHost host({{"ram", "least"},
                         {"kv-ram", "16M"},
                         {"kv-vram", "1M"},
                         {"kv-folder", folder_.path()},
                         {"vram", "least"}});
  DefineKv(host, false);
  TestSequence sequence(host);
  ASSERT_OK(sequence.Grow(1500, random_));
  std::vector<uint8_t> got;
  for (int step = 0; step < 30; ++step) {
    const int lane = step % 3;
    // The last whole block is in VRAM by now, and is about to change.
    std::vector<int64_t> blocks = sequence.SomeBlocks(lane, step % 10 == 0 ? 300 : 20, random_);
    blocks.push_back(sequence.Blocks(lane) - 2);
    for (int pass = 0; pass < 2; ++pass) {
      ASSERT_OK(Gather(host, sequence, lane, blocks, got));
      ASSERT_TRUE(got == sequence.Expected(lane, blocks)) << step;
      ASSERT_OK(sequence.RollBack(sequence.tokens() - 6, sequence.tokens() - 6));
      ASSERT_OK(sequence.Grow(7, random_));
    }
  }
  for (const tierline_counter counter :
       {TIERLINE_VRAM_HITS, TIERLINE_VRAM_EVICTIONS, TIERLINE_HITS, TIERLINE_MISSES})
    EXPECT_GT(host.Count(TIERLINE_KV, counter), 0) << counter;
  EXPECT_THAT(Gather(host, sequence, 0, std::array<int64_t, 2>{0, 1 << 20}, got),
              FailsWith("no block"));
  EXPECT_THAT(got, testing::Each(0xFF));
}

TEST_F(GpuTierKvTest, AGraphAppendsAtEachReplay) {
  const StreamHost host({{"ram", "least"}, {"kv-ram", "16M"}, {"vram", "least"}});
  DefineKv(host, false);
  TestSequence sequence(host);
  std::vector<uint8_t> row(kTestLanes[0].row_bytes);
  auto* copy = host.Put<uint8_t>(row);
  ASSERT_OK_AND_ASSIGN(const Graph token, host.gpu->Capture(host.stream, [&] {
    TIERLINE_TRY(
        ToStatus(tierline_submit_kv_append(sequence.handle.get(), 0, copy, 1, host.stream)));
    return ToStatus(tierline_join(host.model(), host.stream));
  }));
  for (int step = 0; step < 9; ++step) {
    random_.Fill(row);
    sequence.lanes[0].insert(sequence.lanes[0].end(), row.begin(), row.end());
    host.gpu->Copy(host.stream, copy, row.data(), std::ssize(row));
    host.gpu->Replay(host.stream, token);
  }
  ASSERT_OK(host.gpu->Finish(host.stream));
  ASSERT_OK(sequence.Check(8, random_));
}

TEST_F(GpuTierKvTest, TracesAndTimelinesCoverTheGpu) {
  for (const std::string vram : {"1G", "least"}) {
    const StreamHost host(
        {{"ram", "1G"}, {"record-tokens", "4"}, {"timeline-events", "100"}, {"vram", vram}});
    for (int layer = 0; layer < Tiny::kLayers; ++layer)
      ASSERT_OK(
          host.Experts(layer, RandomFloats(Tiny::kWidth, random_), {layer, 7, 8, 9}).status());
    ASSERT_OK(ToStatus(tierline_save_trace(host.model(), (folder_ / "trace").c_str())));
    EXPECT_THAT(Trace::Read(folder_ / "trace")->chosen,
                testing::ElementsAre(0, 7, 8, 9, 1, 7, 8, 9, 2, 7, 8, 9));
    ASSERT_OK(ToStatus(tierline_save_timeline(host.model(), (folder_ / "timeline").c_str())));
    EXPECT_THAT(ReadFile(folder_ / "timeline"),
                testing::HasSubstr(vram == "1G" ? R"("name":"experts")" : R"("name":"link")"));
  }
}

}  // namespace
}  // namespace tierline
