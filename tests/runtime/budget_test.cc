// Changing the RAM budget of an open model.
#include <numeric>
#include <thread>

#include "io/sizes.h"
#include "tests/runtime/host.h"
#include "tests/support/counting_device.h"

namespace tierline {
namespace {

class BudgetTest : public testing::Test {
 protected:
  const tierline_model_info& info() const { return *tierline_describe(host_.model()); }
  // Returns the bytes that it read.
  int64_t UseEveryExpert() const {
    const int64_t before = host_.Count(TIERLINE_EXPERT, TIERLINE_READ_BYTES);
    const std::vector<float> x(Tiny::kWidth, 1);
    for (int layer = 0; layer < Tiny::kLayers; ++layer)
      EXPECT_TRUE(host_.Experts(layer, x, AllExperts()).ok());
    return host_.Count(TIERLINE_EXPERT, TIERLINE_READ_BYTES) - before;
  }
  static std::vector<int32_t> AllExperts() {
    std::vector<int32_t> experts(Tiny::kExperts);
    std::iota(experts.begin(), experts.end(), 0);
    return experts;
  }

  CountingDevice device_;
  Host host_{{{"ram", "least+14"}, {"prediction", "off"}}, TinyModelPath(), {.device = &device_}};
  const tierline_model_info at_open_ = info();
};

TEST_F(BudgetTest, MemoryFollowsTheBudgetAndNoBitChanges) {
  const Host resident({{"ram", "1G"}});
  const int64_t beside_cache = device_.ResidentBytes() - at_open_.cache_bytes;
  const int64_t least = host_.LeastRam();
  ASSERT_LT(least, at_open_.ram_budget - 2 * kMiB);
  int seed = 0;
  for (const int64_t bytes : {least, at_open_.ram_budget + 5 * kMiB, kGiB, least + kMiB,
                              at_open_.ram_budget + kMiB, at_open_.ram_budget}) {
    ASSERT_OK(host_.SetRam(bytes, 60'000));
    EXPECT_EQ(info().ram_budget, bytes);
    EXPECT_LE(info().ram_planned, bytes);
    EXPECT_TRUE(bytes == kGiB || info().ram_planned > bytes - kMiB / 4) << bytes;
    EXPECT_EQ(device_.ResidentBytes(), beside_cache + info().cache_bytes);
    UseEveryExpert();
    for (const int end = seed + 10; seed < end; ++seed)
      EXPECT_TRUE(SameBits(host_.RandomCall(seed).value(), resident.RandomCall(seed).value()));
    EXPECT_EQ(device_.ResidentBytes(), beside_cache + info().cache_bytes);
  }
}

TEST_F(BudgetTest, ALargerBudgetIsUsedAndKeepsWhatWasCached) {
  const int64_t cold = UseEveryExpert();
  EXPECT_GT(UseEveryExpert(), 0);
  EXPECT_THAT(host_.Lease(2, AllExperts()), FailsWith("raise the budget"));
  ASSERT_OK(host_.SetRam(kGiB));
  EXPECT_LT(UseEveryExpert(), cold);
  EXPECT_EQ(UseEveryExpert(), 0);
  EXPECT_TRUE(host_.Lease(2, AllExperts()).ok());
}

TEST_F(BudgetTest, ARefusalNamesTheLeastAndChangesNothing) {
  const int64_t least = host_.LeastRam();
  const absl::Status refusal = host_.SetRam(least - kMiB);
  EXPECT_EQ(static_cast<int>(refusal.code()), TIERLINE_OVER_BUDGET);
  EXPECT_THAT(refusal, FailsWith(absl::StrFormat("the smallest that can is %d MiB", least / kMiB)));
  EXPECT_THAT(host_.SetRam(-1), FailsWith("out of range"));
  device_.allocations_left = 0;
  EXPECT_THAT(host_.SetRam(INT64_MAX), FailsWith("the device is full"));
  EXPECT_EQ(info().ram_budget, at_open_.ram_budget);
  EXPECT_EQ(info().cache_bytes, at_open_.cache_bytes);
  ASSERT_OK(host_.SetRam(least));
  EXPECT_TRUE(host_.Lease(2, {0, 1, 2, 3}).ok());
}

TEST_F(BudgetTest, ALeaseInTheWayIsBusyAndKeepsItsBytes) {
  ASSERT_OK(host_.SetRam(kGiB));
  ASSERT_OK_AND_ASSIGN(api::Lease lease, host_.Lease(2, AllExperts()));
  ASSERT_OK_AND_ASSIGN(const auto views, AllViews(lease.get()));
  const auto bytes = [&] {
    std::string all;
    for (const tierline_view& view : views)
      all.append(static_cast<const char*>(view.data[0]), view.bytes[0]);
    return all;
  };
  const std::string before = bytes();
  EXPECT_EQ(static_cast<int>(host_.SetRam(host_.LeastRam(), 1).code()), TIERLINE_BUSY);
  EXPECT_EQ(info().ram_budget, kGiB);
  UseEveryExpert();
  EXPECT_TRUE(bytes() == before);

  const std::jthread holder([&] { lease.reset(); });
  ASSERT_OK(host_.SetRam(host_.LeastRam(), 250'000));
}

}  // namespace
}  // namespace tierline
