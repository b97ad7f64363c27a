#include "placement/vram_plan.h"

#include "io/sizes.h"
#include "placement/plan.h"
#include "tests/support/checks.h"
#include "tests/support/tiny_model.h"

namespace tierline {
namespace {

class VramPlanTest : public testing::Test {
 protected:
  absl::StatusOr<Plan> With(std::vector<int64_t> vram, PlanRequest request = {.ram_bytes = kGiB}) {
    request.vram_bytes = std::move(vram);
    return Plan::Make(footprints_, request);
  }

  const Manifest manifest_ = *Manifest::Open(TinyModelPath());
  const Footprints footprints_{manifest_, {}};
  const int64_t least_ = With({kGiB})->vram.least_bytes[0];
};

TEST_F(VramPlanTest, EveryBudgetHoldsFromTheSmallestThatIsNamed) {
  EXPECT_THAT(With({least_ - 1}), FailsWith(absl::StrFormat("can is %d MiB", least_ / kMiB)));
  Random random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const std::vector vram = {least_ + random.Below(40 * kMiB), least_ + random.Below(12 * kMiB)};
    const int64_t ram = With(vram)->least_ram_bytes + random.Below(64 * kMiB);
    ASSERT_OK_AND_ASSIGN(const Plan plan, With(vram, {.ram_bytes = ram}));
    EXPECT_LE(plan.total_bytes(), ram);
    for (size_t gpu = 0; gpu < vram.size(); ++gpu) {
      const GpuPlan& own = plan.vram.gpus[gpu];
      EXPECT_LE(own.total_bytes(), vram[gpu]);
      EXPECT_TRUE(own.cache_bytes == 0 ||
                  own.cache_bytes >= 4 * plan.mailbox.wave_experts * plan.vram.largest_expert);
    }
    EXPECT_EQ(plan.vram.homes.size(), Tiny::kLayers);
  }
}

TEST_F(VramPlanTest, DenseWeightsComeFirstAndThenTakeNoRam) {
  ASSERT_OK_AND_ASSIGN(const Plan plan, With({least_ + 12 * kMiB}));
  EXPECT_TRUE(plan.vram.has_cache());
  for (const char* name : {"output.weight", "blk.0.attn_qkv.weight"}) {
    EXPECT_TRUE(plan.vram.resident[manifest_.Find(name)]);
    EXPECT_EQ(plan.weights[manifest_.Find(name)].resident_rows, 0);
  }
  EXPECT_EQ(With({kGiB})->resident_bytes[WeightClass::kExpert], 0);
}

TEST_F(VramPlanTest, WhatMustBeInVramIsRefusedWhenItIsNot) {
  EXPECT_THAT(With({least_}, {.ram_bytes = kGiB, .reproducible = true}), FailsWith("reproducibly"));
  PlanRequest request{.ram_bytes = kGiB};
  request.pinned[WeightClass::kExpert] = Tier::kVram;
  EXPECT_THAT(With({least_}, request), FailsWith("experts are pinned to VRAM"));
  EXPECT_THAT(With({}, request), FailsWith("no GPU is in use"));
}

}  // namespace
}  // namespace tierline
