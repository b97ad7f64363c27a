#include "runtime/device.h"

#include "io/sizes.h"
#include "runtime/model.h"
#include "tests/runtime/host.h"

namespace tierline {
namespace {

// Counts what is held, fails on request, and never hands out zeros.
class CountingDevice final : public Device {
 public:
  absl::StatusOr<Arena> Allocate(int64_t bytes) override {
    if (allocations_left-- == 0) return OverBudget("the device is full");
    TIERLINE_ASSIGN(const Arena block, ram_.Allocate(bytes));
    std::fill_n(block.data(), bytes, 0xFF);
    held_bytes += bytes;
    return Arena({block.data(), [this, block](uint8_t*) { held_bytes -= block.size(); }}, bytes);
  }

  int allocations_left = INT32_MAX;
  int64_t held_bytes = 0;

 private:
  RamDevice ram_;
};

TEST(DeviceTest, AModelTakesNoMoreThanItsPlanAndNeedsNoZeros) {
  const Host plain({{"ram", "1G"}});
  for (const char* ram : {"least", "least+9", "least+40", "1G"}) {
    CountingDevice device;
    Host host({{"ram", ram}}, TinyModelPath(), {.device = &device});
    const int64_t at_open = device.held_bytes;
    for (int seed = 0; seed < 20; ++seed)
      EXPECT_TRUE(SameBits(host.RandomCall(seed).value(), plain.RandomCall(seed).value()));
    EXPECT_EQ(device.held_bytes, at_open);
    EXPECT_LT(at_open, tierline_describe(host.model())->ram_planned - 6 * kMiB) << ram;
    host.Close();
    EXPECT_EQ(device.held_bytes, 0);
  }
}

TEST(DeviceTest, AFailedAllocationIsAnErrorAndLeaksNothing) {
  for (int allowed = 0;; ++allowed) {
    CountingDevice device;
    device.allocations_left = allowed;
    const absl::Status status =
        Model::Open(TinyModelPath(), {.ram_bytes = kGiB}, {.device = &device}).status();
    EXPECT_EQ(device.held_bytes, 0);
    if (status.ok()) {
      EXPECT_GT(allowed, 0);
      return;
    }
    ASSERT_THAT(status, FailsWith("the device is full"));
  }
}

}  // namespace
}  // namespace tierline
