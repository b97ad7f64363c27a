#include "placement/trace_sim.h"

#include "placement/routing.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

struct Reference {
  const char* name;
  int64_t accesses;
  std::array<int64_t, 3> lru;
  std::array<int64_t, 3> optimal;
};
constexpr std::array kPools = {0.1, 0.25, 0.5};
constexpr auto kReferences = std::to_array<Reference>({
    {"kimi-linear-48b", 41600, {19134, 10987, 4205}, {11523, 5248, 1714}},
    {"qwen3-30b-a3b-top6", 24768, {12439, 3952, 829}, {6155, 1621, 829}},
    {"qwen1.5-moe-a2.7b", 43296, {36082, 26780, 15917}, {23025, 13835, 5892}},
    {"olmoe-1b-7b", 61952, {61952, 26800, 11373}, {27985, 13328, 4490}},
    {"gpt-oss-20b", 48192, {48192, 19959, 5312}, {21801, 9051, 1901}},
});

Trace Recorded(const Reference& reference) {
  return Trace::Read(TestData("traces") / (std::string(reference.name) + ".safetensors")).value();
}

void ExpectNoWorseThanLru(const Trace& trace, double noise = 0) {
  for (const double pool : {0.01, 0.03, 0.1, 0.25, 0.4, 0.5, 0.75, 0.9}) {
    EXPECT_LE(
        SimulateTrace(trace, pool, PolicyChoice::kDefault).misses,
        (1 + noise) * static_cast<double>(SimulateTrace(trace, pool, PolicyChoice::kLru).misses))
        << pool;
  }
}

TEST(TraceSimTest, TheReferencePoliciesGiveThePublishedCounts) {
  SKIP_WITHOUT(TestData("traces"));
  for (const Reference& reference : kReferences) {
    SCOPED_TRACE(reference.name);
    const Trace trace = Recorded(reference);
    for (size_t i = 0; i < kPools.size(); ++i) {
      const TraceCounts lru = SimulateTrace(trace, kPools[i], PolicyChoice::kLru);
      EXPECT_EQ(lru.accesses, reference.accesses);
      EXPECT_EQ(lru.misses, reference.lru[i]);
      EXPECT_EQ(SimulateTrace(trace, kPools[i], PolicyChoice::kOptimal).misses,
                reference.optimal[i]);
    }
  }
}

TEST(TraceSimTest, TheDefaultClosesAThirdOfTheGapAndNeverLosesToLru) {
  SKIP_WITHOUT(TestData("traces"));
  double closed = 0;
  for (const Reference& reference : kReferences) {
    SCOPED_TRACE(reference.name);
    const Trace trace = Recorded(reference);
    closed += static_cast<double>(reference.lru[1] -
                                  SimulateTrace(trace, 0.25, PolicyChoice::kDefault).misses) /
              static_cast<double>(reference.lru[1] - reference.optimal[1]);
    ExpectNoWorseThanLru(trace);
  }
  EXPECT_GT(closed / kReferences.size(), 1.0 / 3);
}

// Half way through, every expert changes its name, as with a new topic.
TEST(TraceSimTest, TheDefaultKeepsUpWithLruWhenTheRoutingShifts) {
  Trace trace = GenerateTrace(1500, 4, 256, 8);
  for (uint16_t& expert : std::span(trace.chosen).subspan(trace.chosen.size() / 2))
    expert = (expert + 100) % trace.experts;
  ExpectNoWorseThanLru(trace, 0.02);
}

}  // namespace
}  // namespace tierline
