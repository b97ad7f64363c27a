// Placement never changes the answer.
#include <thread>

#include "io/names.h"
#include "io/sizes.h"
#include "placement/machine.h"
#include "tests/runtime/host.h"

namespace tierline {
namespace {

constexpr int kCalls = 60;

const std::vector<std::vector<float>>& AllResidentResults() {
  static const auto kResults = [] {
    const Host host({{"ram", "1G"}, {"threads", "1"}, {"form", "packed"}});
    std::vector<std::vector<float>> results;
    results.reserve(kCalls);
    for (int seed = 0; seed < kCalls; ++seed) results.push_back(host.RandomCall(seed).value());
    EXPECT_EQ(host.Count(TIERLINE_EXPERT, TIERLINE_READ_BYTES), 0);
    return results;
  }();
  return kResults;
}

void ExpectSameBits(const Host& host) {
  for (int seed = 0; seed < kCalls; ++seed) {
    ASSERT_OK_AND_ASSIGN(const auto result, host.RandomCall(seed));
    ASSERT_TRUE(SameBits(result, AllResidentResults()[seed])) << "call " << seed;
  }
}

TEST(PlacementTest, AtAnyBudget) {
  for (const char* ram : {"least", "least+3", "least+7", "least+14", "least+30", "1G"}) {
    SCOPED_TRACE(ram);
    ExpectSameBits(Host({{"ram", ram}}));
  }
}

TEST(PlacementTest, WithEachClassOnTheDrive) {
  for (const WeightClass kind : kAllClasses) {
    SCOPED_TRACE(ClassName(kind));
    const Host host({{"ram", "1G"}, {"pin", std::string(ClassName(kind)) + "=nvme"}});
    ExpectSameBits(host);
    EXPECT_EQ(host.Count(static_cast<tierline_class>(kind), TIERLINE_READ_BYTES) > 0,
              kind != WeightClass::kSmall);
  }
}

TEST(PlacementTest, WithEitherReaderAndForm) {
  ExpectSameBits(Host({{"ram", "least+14"}, {"io", "threads"}, {"form", "unpacked"}}));
  ExpectSameBits(Host({{"ram", "least"}}, TinyModelPath(), {std::make_unique<UnrulyReader>(1)}));
}

TEST(PlacementTest, OnAHostsThreadsHoweverItSchedulesThem) {
  const tierline_run all_at_once = [](void*, int32_t count, tierline_body body, void* argument) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int32_t i = 0; i < count; ++i) threads.emplace_back(body, argument, i);
  };
  const tierline_run backwards = [](void*, int32_t count, tierline_body body, void* argument) {
    while (count-- > 0) body(argument, count);
  };
  for (const tierline_run run : {all_at_once, backwards}) {
    const Host host(5, run, "32M");
    EXPECT_EQ(tierline_describe(host.model())->threads, 5);
    ExpectSameBits(host);
  }
}

TEST(PlacementTest, FromSeveralThreadsWithFailingReads) {
  auto reader = std::make_unique<UnrulyReader>(2);
  UnrulyReader& unruly = *reader;
  const Host host({{"ram", "least+1"}, {"threads", "1"}}, TinyModelPath(), {std::move(reader)});
  unruly.SetFault(
      [random = Random(3)](const ReadOp&) mutable { return random.Below(200) == 0 ? EIO : 0; });
  const auto& expected = AllResidentResults();
  std::atomic<int> failures = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (int call = 0; call < kCalls; ++call) {
          const int seed = (call + 7 * thread) % kCalls;
          const auto result = host.RandomCall(seed);
          failures += result.ok() ? 0 : 1;
          EXPECT_TRUE(result.ok() ? SameBits(*result, expected[seed])
                                  : testing::Value(result, FailsWith("Input/output error")))
              << seed << " " << result.status();
        }
      });
    }
  }
  EXPECT_GT(failures, 0);
  EXPECT_LT(failures, 2 * kCalls);
  unruly.SetFault(nullptr);
  ExpectSameBits(host);
}

TEST(PlacementTest, ClosingReturnsTheMemory) {
  const auto resident = [] {
    return ReadNumber("/proc/self/status", "RssAnon:").value_or(0) * kKiB;
  };
  Host host({{"ram", "1G"}});
  const int64_t open = resident();
  const int64_t experts = host.Count(TIERLINE_EXPERT, TIERLINE_RESIDENT_BYTES);
  host.Close();
  EXPECT_LT(resident(), open - experts);
}

}  // namespace
}  // namespace tierline
