// What only the stand-in for CUDA can show: other orders, other machines, and faults.
#include "io/sizes.h"
#include "runtime/gpu/gpu_tier.h"
#include "runtime/handles.h"
#include "tests/cuda_stand_in/stand_in.h"
#include "tests/gpu/stream_host.h"

namespace tierline {
namespace {

class SchedulerTest : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(stand_in::CurrentUsage().vram_bytes, 0);
    EXPECT_EQ(stand_in::CurrentUsage().pinned_bytes, 0);
    stand_in::Configure({});
  }

  // Checks few kernels at open.
  static Options OneKind(const char* vram) {
    Options options{.ram_bytes = kGiB};
    EXPECT_EQ(options.Set("vram", vram), absl::OkStatus());
    for (const WeightClass kind : kAllClasses) {
      if (kind != WeightClass::kHead) options.pinned[kind] = Tier::kRam;
    }
    return options;
  }
};

struct ExpertsJob {
  explicit ExpertsJob(uint64_t seed) {
    Random random(seed);
    layer = static_cast<int>(random.Below(Tiny::kLayers));
    const int64_t tokens = random.Below(5) > 0 ? 1 : 1 + random.Below(36);
    top_k = static_cast<int>(1 + random.Below(tokens > 1 ? 2 : 6));
    x = RandomFloats(tokens * Tiny::kWidth, random);
    ids.resize(tokens * top_k);
    const int64_t among = random.Below(2) == 0 ? 6 : Tiny::kExperts;
    for (int32_t& id : ids) id = static_cast<int32_t>(random.Below(among));
    weights = RandomFloats(std::ssize(ids), random);
  }

  int layer;
  int top_k;
  std::vector<float> x;
  std::vector<int32_t> ids;
  std::vector<float> weights;
};

class RandomSchedulerTest : public SchedulerTest, public testing::WithParamInterface<int> {};

// Calls queue up with no wait between them, and evicted experts turn to NaN at once.
TEST_P(RandomSchedulerTest, AnyMachineInAnyOrderGivesTheAnswer) {
  const int seed = GetParam();
  const bool reproducible = seed % 2 == 0;
  const int64_t pinnable = std::array{INT64_MAX, int64_t{0}, kMiB}[seed % 3];
  stand_in::Configure({.seed = static_cast<uint64_t>(seed),
                       .pinnable_bytes = pinnable,
                       .memory_operations = seed / 2 % 2 == 0});
  const char* vram =
      std::array{"least", "least+4", "least+1,least+3", "least+6,least"}[seed / 2 % 4];
  const api::Settings common = {{"reproducible", reproducible ? "yes" : "no"},
                                {"pin", "spine=ram"},
                                {"pin", "head=ram"},
                                {"pin", "mixer=ram"},
                                {"pin", "router=ram"}};
  const auto with = [&](const char* of_vram, const char* of_ram) {
    api::Settings settings = common;
    settings.insert(settings.end(), {{"vram", of_vram}, {"ram", of_ram}});
    return settings;
  };
  const StreamHost host(
      with(vram, std::array{"least", "least+40", "1G", "least+8", "least+1"}[seed % 5]),
      GpuModelPath(),
      {.reader = std::make_unique<UnrulyReader>(seed), .on_vram_freed = stand_in::Poison});
  const tierline_model_info& info = *tierline_describe(host.model());
  EXPECT_STREQ(info.handoff, seed / 2 % 2 == 0 ? "flags" : "callbacks");
  EXPECT_LE(info.pinned_bytes, pinnable);
  EXPECT_LE(stand_in::CurrentUsage().vram_bytes - 8 * kMiB, info.vram_planned);
  EXPECT_LE(info.vram_planned, info.vram_budget);

  const Host reference(with(reproducible ? "1G" : "0", "1G"), GpuModelPath());
  std::vector<float> expected;
  std::vector<ExpertsJob> jobs;
  for (int call = 0; call < 30; ++call) {
    const ExpertsJob& job = jobs.emplace_back(100 * seed + call);
    std::ranges::copy(*reference.Experts(job.layer, job.x, job.ids, job.weights),
                      std::back_inserter(expected));
  }
  std::vector<float> y(expected.size());
  auto* out = host.Put<float>(y);
  float* next = out;
  const int64_t waits = stand_in::CurrentUsage().waits;
  for (const ExpertsJob& job : jobs) {
    ASSERT_OK(ToStatus(tierline_submit_experts(
        host.model(), job.layer, host.Put<float>(job.x), std::ssize(job.x) / Tiny::kWidth,
        Tiny::kWidth, host.Put<int32_t>(job.ids), host.Put<float>(job.weights), job.top_k,
        std::exchange(next, next + job.x.size()), host.stream)));
  }
  EXPECT_EQ(stand_in::CurrentUsage().waits, waits);
  ASSERT_OK(host.Fetch(out, y));
  EXPECT_TRUE(reproducible ? SameBits(y, expected) : RelativeError(y, expected) < 3e-2);
  EXPECT_GT(host.Count(TIERLINE_EXPERT, TIERLINE_UPLOADS), 0);
}

INSTANTIATE_TEST_SUITE_P(, RandomSchedulerTest, testing::Range(0, 12));

TEST_F(SchedulerTest, ASecondGpuIsFurtherRoomAndMayBeTheOnlyOne) {
  const StreamHost both({{"vram", "least+9,least+14"}, {"ram", "least"}});
  EXPECT_EQ(tierline_describe(both.model())->vram_cache_bytes, 0);
  const StreamHost second({{"vram", "0+1G"}, {"ram", "1G"}});
  EXPECT_EQ(tierline_describe(second.model())->gpu, 1);
  for (int seed = 0; seed < 10; ++seed) {
    const ExpertsJob job(seed);
    EXPECT_TRUE(SameBits(both.Experts(job.layer, job.x, job.ids).value(),
                         second.Experts(job.layer, job.x, job.ids).value()));
  }
  const ExpertsJob job(1);
  EXPECT_THAT(ToStatus(tierline_submit_rows(second.model(), second.Id("token_embd"),
                                            both.Put<int64_t>(std::vector<int64_t>(1)), 1,
                                            both.Put<float>(job.x), both.stream)),
              FailsWith("first GPU"));
  ASSERT_OK(both.gpu->Finish(both.stream));
}

TEST_F(SchedulerTest, ALostLaunchIsAnErrorAndLeavesNoWrongExpertCached) {
  const StreamHost host({{"reproducible", "yes"}, {"vram", "least+4"}, {"ram", "least"}});
  const Host cpu({{"ram", "1G"}}, GpuModelPath());
  const ExpertsJob job(1);
  const auto x = std::span(job.x).first(Tiny::kWidth);
  for (int launches = 0; launches < 14; ++launches) {
    const std::vector<int32_t> ids = {3 * launches, 3 * launches + 1, 3 * launches + 2};
    stand_in::Configure({.launches_before_failure = launches});
    EXPECT_THAT(host.Experts(0, x, ids), FailsWith("cannot launch"));
    ASSERT_OK_AND_ASSIGN(const auto y, host.Experts(0, x, ids));
    EXPECT_LT(RelativeError(y, *cpu.Experts(0, x, ids)), 3e-2) << launches;
  }
}

TEST_F(SchedulerTest, AFailedAllocationIsAnErrorAndLeaksNothing) {
  for (int allowed = 0;; ++allowed) {
    stand_in::Configure({.allocations_before_failure = allowed});
    const absl::Status status = Model::Open(GpuModelPath(), OneKind("1G+1G")).status();
    ASSERT_EQ(stand_in::CurrentUsage().vram_bytes + stand_in::CurrentUsage().pinned_bytes, 0);
    if (status.ok()) {
      EXPECT_GT(allowed, 10);
      return;
    }
    ASSERT_THAT(status, FailsWith("out of memory"));
  }
}

TEST_F(SchedulerTest, AGpuThatComputesWronglyIsRefused) {
  stand_in::Configure({.faulty_tensor_cores = true});
  EXPECT_THAT(Model::Open(GpuModelPath(), OneKind("1G")),
              FailsWith("disagrees with the CPU on mach2-head times 17 tokens"));
}

TEST_F(SchedulerTest, OnlyAnExplicitBudgetNeedsAGpu) {
  for (const auto& [settings, cause] :
       {std::pair(stand_in::Settings{.gpus = 0}, "no NVIDIA driver"),
        {{.capability = 61}, "need sm_75"}}) {
    stand_in::Configure(settings);
    EXPECT_THAT(Model::Open(GpuModelPath(), OneKind("1G")), FailsWith(cause));
    const Host host({{"vram", "auto"}, {"ram", "1G"}}, GpuModelPath());
    EXPECT_EQ(tierline_describe(host.model())->gpus, 0);
    EXPECT_THAT(ToStatus(tierline_join(host.model(), nullptr)), FailsWith("uses no GPU"));
  }
  stand_in::Configure({});
  EXPECT_THAT(Model::Open(GpuModelPath(), OneKind("1G+0+1G")), FailsWith("there is no GPU 2"));
}

TEST_F(SchedulerTest, TheRamBudgetGrowsAndComesBackToWhatIsPinned) {
  const auto with = [](const char* ram) {
    return api::Settings{{"vram", "least+1"},  {"ram", ram},        {"reproducible", "yes"},
                         {"pin", "spine=ram"}, {"pin", "head=ram"}, {"pin", "mixer=ram"}};
  };
  const StreamHost host(with("least+2"));
  const Host reference(with("1G"), GpuModelPath());
  const tierline_model_info at_open = *tierline_describe(host.model());
  ASSERT_GT(at_open.pinned_bytes, 0);
  EXPECT_THAT(host.SetRam(at_open.ram_budget - kMiB), FailsWith("the smallest that can"));
  int seed = 0;
  for (const int64_t bytes : {kGiB, at_open.ram_budget}) {
    ASSERT_OK(host.SetRam(bytes));
    EXPECT_EQ(tierline_describe(host.model())->cache_bytes > at_open.cache_bytes, bytes == kGiB);
    for (const int end = seed + 8; seed < end; ++seed) {
      const ExpertsJob job(seed);
      EXPECT_TRUE(SameBits(host.Experts(job.layer, job.x, job.ids, job.weights).value(),
                           reference.Experts(job.layer, job.x, job.ids, job.weights).value()));
    }
  }
}

TEST_F(SchedulerTest, ABudgetIsCutToWhatIsFree) {
  stand_in::Configure({.vram_bytes = 290 * kMiB});
  EXPECT_EQ(Model::Open(GpuModelPath(), OneKind("12G")).value()->plan.request.vram_bytes[0],
            34 * kMiB);
  stand_in::Configure({.vram_bytes = 260 * kMiB});
  EXPECT_THAT(Model::Open(GpuModelPath(), OneKind("12G")), FailsWith("the smallest that can"));
}

TEST_F(SchedulerTest, AVramBudgetChangesAndNoBit) {
  stand_in::Configure({.vram_bytes = kGiB});
  const StreamHost host({{"reproducible", "yes"}, {"vram", "least+1"}, {"ram", "least"}});
  const tierline_model_info& info = *tierline_describe(host.model());
  const auto set = [&](int64_t bytes) {
    return ToStatus(tierline_set_vram_budget(host.model(), 0, bytes));
  };
  const auto x = std::vector(Tiny::kWidth, 1.0F);
  const auto run = [&] { return host.Experts(0, x, {1, 2, 3}); };
  const std::vector<float> expected = run().value();
  const int64_t budget = info.vram_budget;
  const int64_t others = stand_in::CurrentUsage().vram_bytes - info.vram_cache_bytes;
  for (const int64_t bytes : {budget + 8 * kMiB, budget}) {
    const int64_t before = info.vram_cache_bytes;
    ASSERT_OK(set(bytes));
    EXPECT_GT(std::abs(info.vram_cache_bytes - before), 6 * kMiB);
    EXPECT_LE(info.vram_planned, bytes);
    EXPECT_EQ(stand_in::CurrentUsage().vram_bytes, others + info.vram_cache_bytes);
    EXPECT_TRUE(SameBits(run().value(), expected));
  }
  EXPECT_THAT(set(kMiB), FailsWith("the smallest that can"));
  EXPECT_THAT(ToStatus(tierline_set_vram_budget(host.model(), 1, kGiB)), FailsWith("has 1 GPUs"));

  stand_in::Configure({.allocations_before_failure = 0});
  EXPECT_THAT(set(budget + kMiB), FailsWith("out of memory"));
  EXPECT_EQ(info.vram_budget, budget);
  EXPECT_TRUE(SameBits(run().value(), expected));

  // As when the old size cannot be had again either.
  stand_in::Configure({.allocations_before_failure = 0});
  EXPECT_THAT(host.model()->model->gpus->steps().MakeCache(0, kMiB), FailsWith("out of memory"));
  EXPECT_THAT(run(), FailsWith("set the budget again"));
  ASSERT_OK(set(budget));
  EXPECT_TRUE(SameBits(run().value(), expected));
}

TEST_F(SchedulerTest, ClosingWaitsForWorkInFlight) {
  StreamHost host({{"vram", "least"}, {"ram", "least"}, {"pin", "spine=nvme"}});
  const ExpertsJob job(3);
  auto* out = host.Put<float>(job.x);
  ASSERT_OK(ToStatus(tierline_submit_experts(
      host.model(), 0, host.Put<float>(job.x), 1, Tiny::kWidth, host.Put<int32_t>(job.ids),
      host.Put<float>(job.weights), job.top_k, out, host.stream)));
  host.Close();
  std::vector<float> y(Tiny::kWidth);
  host.gpu->Copy(host.stream, y.data(), out, 4 * Tiny::kWidth);
  ASSERT_OK(host.gpu->Finish(host.stream));
  EXPECT_NE(y[0], job.x[0]);
}

}  // namespace
}  // namespace tierline
