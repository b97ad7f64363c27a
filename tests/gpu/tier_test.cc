// The VRAM tier through the C API, on any GPU.
#include <numeric>
#include <thread>

#include "tests/gpu/rig.h"
#include "tests/gpu/stream_host.h"

namespace tierline {
namespace {

constexpr int kCalls = 24;

class GpuTierTest : public GpuTest {
 protected:
  static int64_t Count(const Host& host, tierline_counter counter) {
    return host.Count(TIERLINE_EXPERT, counter);
  }
  // An upload takes about as long as a run on the CPU, whatever this machine's clock says.
  static Seams EvenRates() {
    return {.split_rates = {{.upload_byte = 1e-10, .cpu_weight = 2e-11}}};
  }
  static void ExpectNearCpu(const Host& host, double tolerance = 3e-2) {
    const Host cpu({{"ram", "1G"}, {"activations", "exact"}}, GpuModelPath());
    for (int seed = 0; seed < kCalls; ++seed) {
      ASSERT_OK_AND_ASSIGN(const auto result, host.RandomCall(seed));
      ASSERT_LT(RelativeError(result, *cpu.RandomCall(seed)), tolerance) << "call " << seed;
    }
  }
  std::vector<int32_t> RandomIds(int64_t tokens) {
    std::vector<int32_t> ids(tokens * Tiny::kTopK);
    for (int32_t& id : ids) id = static_cast<int32_t>(random_.Below(Tiny::kExperts));
    return ids;
  }

  Random random_{5};
};

TEST_F(GpuTierTest, AModelThatFitsNeverLeavesVram) {
  const StreamHost host({{"vram", "1G"}, {"ram", "least"}, {"pin", "table=vram"}});
  ExpectNearCpu(host);
  EXPECT_EQ(tierline_describe(host.model())->vram_cache_bytes, 0);
  for (const tierline_class kind :
       {TIERLINE_SPINE, TIERLINE_HEAD, TIERLINE_EMBEDDING, TIERLINE_TABLE}) {
    EXPECT_GT(host.Count(kind, TIERLINE_VRAM_RESIDENT_BYTES), 0);
    EXPECT_EQ(host.Count(kind, TIERLINE_MISSES), 0);
  }
}

TEST_F(GpuTierTest, AnySplitByMeasuredRatesGivesTheAnswer) {
  const StreamHost host({{"vram", "least+3"}, {"ram", "1G"}});
  ExpectNearCpu(host);
  EXPECT_GT(Count(host, TIERLINE_CPU_RUNS), 0) << "its rate is learnt on the first misses";
}

TEST_F(GpuTierTest, BothProcessorsShareTheMisses) {
  const StreamHost host({{"vram", "least+3"}, {"ram", "1G"}}, GpuModelPath(), EvenRates());
  const auto x = RandomFloats(Tiny::kWidth, random_);
  for (int call = 0; call < 2; ++call) ASSERT_OK(host.Experts(0, x, {1, 2, 3, 4}).status());
  ExpectNearCpu(host);
  for (const tierline_counter counter : {TIERLINE_VRAM_HITS, TIERLINE_UPLOADS, TIERLINE_CPU_RUNS})
    EXPECT_GT(Count(host, counter), 0) << counter;
}

TEST_F(GpuTierTest, TheLeastOfBothBudgetsWorks) {
  ExpectNearCpu(StreamHost({{"vram", "least"}, {"ram", "least"}}));
}

TEST_F(GpuTierTest, TheExactModeIsExact) {
  ExpectNearCpu(
      Host({{"vram", "least+3"}, {"ram", "least+9"}, {"activations", "exact"}}, GpuModelPath()),
      1e-5);
}

TEST_F(GpuTierTest, ClassesPinnedBelowRunOnTheCpuFromAStream) {
  const StreamHost host(
      {{"vram", "1G"}, {"ram", "1G"}, {"pin", "expert=nvme"}, {"pin", "spine=ram"}});
  const Host cpu({{"ram", "1G"}}, GpuModelPath());
  const auto x = RandomFloats(3 * Tiny::kWidth, random_);
  const auto ids = RandomIds(3);
  const auto weights = RandomFloats(std::ssize(ids), random_);
  EXPECT_TRUE(SameBits(*host.Experts(0, x, ids, weights), *cpu.Experts(0, x, ids, weights)));
  EXPECT_TRUE(SameBits(*host.Matmul({"blk.0.attn_qkv"}, x), *cpu.Matmul({"blk.0.attn_qkv"}, x)));
}

TEST_F(GpuTierTest, ReproducibleBitsDependOnNoBudgetAndNoInterface) {
  const Host resident({{"vram", "1G"}, {"ram", "1G"}, {"reproducible", "yes"}}, GpuModelPath());
  const StreamHost tight({{"reproducible", "yes"}, {"vram", "least"}, {"ram", "least"}});
  const Host blocking({{"reproducible", "yes"}, {"vram", "least+4"}, {"ram", "least+30"}},
                      GpuModelPath());
  for (int seed = 0; seed < kCalls; ++seed) {
    const auto expected = resident.RandomCall(seed).value();
    ASSERT_TRUE(SameBits(tight.RandomCall(seed).value(), expected)) << seed;
    ASSERT_TRUE(SameBits(blocking.RandomCall(seed).value(), expected)) << seed;
  }
  EXPECT_GT(Count(tight, TIERLINE_VRAM_EVICTIONS), 0);
  EXPECT_EQ(Count(tight, TIERLINE_CPU_RUNS), 0);
}

TEST_F(GpuTierTest, ExpertsInVramNeedNoRamAndSurviveAPrompt) {
  const StreamHost host({{"vram", "least+8"}, {"ram", "least"}}, GpuModelPath(), EvenRates());
  const auto x = RandomFloats(40 * Tiny::kWidth, random_);
  // 12 of these take three times the RAM cache.
  const auto decode = [&] {
    for (const int first : {0, 4, 8}) {
      ASSERT_OK(host.Experts(2, std::span(x).first(Tiny::kWidth),
                             {first, first + 1, first + 2, first + 3})
                    .status());
    }
  };
  decode();
  decode();
  std::vector<int32_t> prompt(40);
  std::iota(prompt.begin(), prompt.end(), 8);
  for (const int layer : {0, 1, 2}) ASSERT_OK(host.Experts(layer, x, prompt).status());
  const int64_t read = Count(host, TIERLINE_READ_BYTES);
  const int64_t hits = Count(host, TIERLINE_VRAM_HITS);
  decode();
  EXPECT_EQ(Count(host, TIERLINE_READ_BYTES), read);
  EXPECT_EQ(Count(host, TIERLINE_VRAM_HITS), hits + 12);
}

TEST_F(GpuTierTest, AGraphReplaysWithOtherIdsAndMisses) {
  const Host cpu({{"ram", "1G"}, {"activations", "exact"}}, GpuModelPath());
  for (const char* ram : {"least", "1G"}) {
    const StreamHost host({{"vram", "least+3"}, {"ram", ram}}, GpuModelPath(), EvenRates());
    const auto x = RandomFloats(Tiny::kWidth, random_);
    std::vector<float> y(Tiny::kLayers * Tiny::kTopK * Tiny::kWidth + 160);
    const float* input = host.Put<float>(x);
    auto* out = host.Put<float>(y);
    auto* ids = host.Put<int32_t>(RandomIds(1));
    auto* row = host.Put<int64_t>(std::vector<int64_t>(1));
    ASSERT_OK_AND_ASSIGN(const Graph token, host.gpu->Capture(host.stream, [&] {
      float* next = out;
      for (int layer = 0; layer < Tiny::kLayers; ++layer, next += Tiny::kTopK * Tiny::kWidth) {
        TIERLINE_TRY(
            ToStatus(tierline_submit_experts(host.model(), layer, input, 1, Tiny::kWidth, ids,
                                             nullptr, Tiny::kTopK, next, host.stream)));
      }
      TIERLINE_TRY(ToStatus(tierline_submit_rows(host.model(), host.Id("ple_ngram_embd"), row, 1,
                                                 next, host.stream)));
      return ToStatus(tierline_join(host.model(), host.stream));
    }));
    EXPECT_EQ(Count(host, TIERLINE_UPLOADS), 0);
    for (int64_t step = 0; step < 12; ++step) {
      const std::vector<int32_t> chosen = RandomIds(1);
      host.gpu->Copy(host.stream, ids, chosen.data(), 4 * Tiny::kTopK);
      host.gpu->Copy(host.stream, row, &step, sizeof(step));
      host.gpu->Replay(host.stream, token);
      ASSERT_OK(host.Fetch(out, y));
      std::vector<float> expected;
      for (int layer = 0; layer < Tiny::kLayers; ++layer)
        std::ranges::copy(*cpu.Experts(layer, x, chosen), std::back_inserter(expected));
      ASSERT_LT(RelativeError(std::span(y).first(expected.size()), expected), 3e-2);
      ASSERT_TRUE(SameBits(std::span(y).last(160), *cpu.Rows("ple_ngram_embd", {step})));
    }
    EXPECT_GT(Count(host, TIERLINE_UPLOADS), 0);
    EXPECT_GT(Count(host, TIERLINE_CPU_RUNS), 0);
  }
}

TEST_F(GpuTierTest, ABadIdOnTheDeviceIsAnErrorAndNotANumber) {
  const auto x = RandomFloats(Tiny::kWidth, random_);
  for (const auto& [vram, pin] :
       {std::pair("1G", "table=vram"), {"least+3", "table=nvme"}, {"1G", "expert=ram"}}) {
    const StreamHost host({{"vram", vram}, {"ram", "1G"}, {"pin", pin}});
    std::vector<float> y(Tiny::kWidth);
    auto* out = host.Put<float>(y);
    ASSERT_OK(ToStatus(tierline_submit_experts(host.model(), 0, host.Put<float>(x), 1, Tiny::kWidth,
                                               host.Put<int32_t>(std::vector{3, Tiny::kExperts}),
                                               host.Put<float>(x), 2, out, host.stream)));
    EXPECT_THAT(host.Fetch(out, y), FailsWith("expert"));
    EXPECT_THAT(y, testing::Each(testing::IsNan()));
    EXPECT_THAT(host.Rows("ple_ngram_embd", {-1}), FailsWith("row"));
    EXPECT_THAT(*host.Experts(0, x, {3}), testing::Not(testing::Contains(testing::IsNan())));
  }
}

TEST_F(GpuTierTest, AnExpertWhoseReadFailedIsNotTakenForCached) {
  auto reader = std::make_unique<UnrulyReader>(2);
  UnrulyReader& unruly = *reader;
  const StreamHost host({{"reproducible", "yes"}, {"vram", "least+4"}, {"ram", "least"}},
                        GpuModelPath(), {std::move(reader)});
  const auto x = RandomFloats(Tiny::kWidth, random_);
  unruly.SetFault([](const ReadOp&) { return EIO; });
  EXPECT_THAT(host.Experts(0, x, {1, 2}), FailsWith("Input/output error"));
  unruly.SetFault(nullptr);
  EXPECT_LT(RelativeError(host.Experts(0, x, {1, 2}).value(),
                          *Host({{"ram", "1G"}}, GpuModelPath()).Experts(0, x, {1, 2})),
            3e-2);
}

TEST_F(GpuTierTest, ThreadsShareAModelWhoseReadsFail) {
  auto reader = std::make_unique<UnrulyReader>(2);
  UnrulyReader& unruly = *reader;
  const api::Settings settings = {{"reproducible", "yes"}, {"vram", "least"}, {"ram", "least+2"}};
  const Host host(settings, GpuModelPath(), {std::move(reader)});
  std::vector<std::vector<float>> expected(kCalls);
  for (int seed = 0; seed < kCalls; ++seed) expected[seed] = host.RandomCall(seed).value();
  unruly.SetFault(
      [random = Random(3)](const ReadOp&) mutable { return random.Below(40) == 0 ? EIO : 0; });
  std::atomic<int> failures = 0;
  const auto run = [&](int first) {
    for (int seed = first; seed < kCalls; ++seed) {
      const auto result = host.RandomCall(seed);
      failures += result.ok() ? 0 : 1;
      EXPECT_TRUE(result.ok() ? SameBits(*result, expected[seed])
                              : testing::Value(result, FailsWith("Input/output error")))
          << seed << " " << result.status();
    }
  };
  {
    const std::array threads = {std::jthread(run, 0), std::jthread(run, kCalls / 2)};
  }
  EXPECT_GT(failures.exchange(0), 0);
  unruly.SetFault(nullptr);
  run(0);
  EXPECT_EQ(failures, 0);
}

}  // namespace
}  // namespace tierline
