#include "placement/plan.h"

#include "io/sizes.h"
#include "tests/support/checks.h"
#include "tests/support/tiny_model.h"

namespace tierline {
namespace {

class PlanTest : public testing::Test {
 protected:
  Plan At(int64_t bytes) {
    request_.ram_bytes = bytes;
    return *Plan::Make(footprints_, request_);
  }
  int64_t Least() { return At(kGiB).least_ram_bytes; }
  const WeightPlan& Of(const Plan& plan, const char* name) {
    return plan.weights.at(manifest_.Find(name));
  }

  Manifest manifest_ = *Manifest::Open(TinyModelPath());
  Footprints footprints_{manifest_, {BestIsa()}};
  PlanRequest request_{.host_bytes = 3 * kMiB, .threads = 2, .arithmetic = {BestIsa()}};
};

TEST_F(PlanTest, NeverExceedsTheBudgetAndDenseWeightsComeFirst) {
  request_.form = FormChoice::kPacked;
  const int64_t least = Least();
  for (int64_t budget = least; budget < least + 50 * kMiB; budget += 123'457) {
    const Plan plan = At(budget);
    ASSERT_LE(plan.total_bytes() + request_.host_bytes, budget);
    if (Of(plan, "blk.2.ffn_down_exps.weight").resident_rows > 0 ||
        plan.cache_bytes > At(least).cache_bytes + 3 * kMiB) {
      ASSERT_EQ(Of(plan, "blk.0.attn_qkv.weight").resident_rows, 10240) << budget;
      ASSERT_EQ(Of(plan, "output.weight").resident_rows, Tiny::kVocabulary) << budget;
    }
  }
}

TEST_F(PlanTest, ARefusalNamesTheSmallestBudgetThatWorks) {
  const int64_t least = Least();
  request_.ram_bytes = least - 1;
  EXPECT_THAT(Plan::Make(footprints_, request_),
              FailsWith(absl::StrFormat("the smallest that can is %d MiB", least / kMiB)));
  EXPECT_EQ(Of(At(least), "output.weight").resident_rows, 0);
}

TEST_F(PlanTest, ALargeBudgetHoldsEverythingAndNoMore) {
  const Plan plan = At(1024 * kGiB);
  for (size_t id = 0; id < plan.weights.size(); ++id)
    EXPECT_EQ(plan.weights[id].resident_rows, manifest_.weights[id].rows);
  EXPECT_LT(plan.total_bytes(), 400 * kMiB);
}

TEST_F(PlanTest, PinsAreKept) {
  const int64_t least = Least();
  request_.pinned[WeightClass::kTable] = Tier::kRam;
  request_.pinned[WeightClass::kSpine] = Tier::kNvme;
  EXPECT_GE(Least(), least + 6 * kMiB);
  EXPECT_EQ(Of(At(Least()), "ple_ngram_embd.weight").resident_rows, Tiny::kTableRows);
  EXPECT_EQ(Of(At(kGiB), "blk.0.attn_qkv.weight").resident_rows, 0);
}

}  // namespace
}  // namespace tierline
