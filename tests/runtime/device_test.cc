#include "runtime/device.h"

#include "io/sizes.h"
#include "runtime/model.h"
#include "tests/runtime/host.h"
#include "tests/support/counting_device.h"

namespace tierline {
namespace {

TEST(DeviceTest, AModelTakesNoMoreThanItsPlanAndNeedsNoZeros) {
  const Host plain({{"ram", "1G"}});
  for (const char* ram : {"least", "least+9", "least+40", "1G"}) {
    CountingDevice device;
    Host host({{"ram", ram}}, TinyModelPath(), {.device = &device});
    const int64_t at_open = device.HeldBytes();
    for (int seed = 0; seed < 20; ++seed)
      EXPECT_TRUE(SameBits(host.RandomCall(seed).value(), plain.RandomCall(seed).value()));
    EXPECT_EQ(device.HeldBytes(), at_open);
    EXPECT_LT(at_open, tierline_describe(host.model())->ram_planned - 6 * kMiB) << ram;
    host.Close();
    EXPECT_EQ(device.HeldBytes(), 0);
  }
}

TEST(DeviceTest, AFailedAllocationIsAnErrorAndLeaksNothing) {
  for (int allowed = 0;; ++allowed) {
    CountingDevice device;
    device.allocations_left = allowed;
    const absl::Status status =
        Model::Open(TinyModelPath(), {.ram_bytes = kGiB}, {.device = &device}).status();
    EXPECT_EQ(device.HeldBytes(), 0);
    if (status.ok()) {
      EXPECT_GT(allowed, 0);
      return;
    }
    ASSERT_THAT(status, FailsWith("the device is full"));
  }
}

}  // namespace
}  // namespace tierline
