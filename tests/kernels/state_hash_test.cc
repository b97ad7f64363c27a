#include "kernels/mach2_experts/state_hash.h"

#include <memory>

#include "tests/support/checks.h"

namespace tierline {
namespace {

std::unique_ptr<StateTable> TableOf(const StateHash& hash) {
  auto table = std::make_unique<StateTable>();
  for (uint32_t state = 0; state < table->size(); ++state) (*table)[state] = hash.Entry(state);
  return table;
}

bool IsRecovered(const StateTable& table) {
  const auto found = RecoverStateHash(table);
  return found && found->Reproduces(table);
}

TEST(StateHashTest, KeyLevelsAreTwosComplement) {
  const StateHash hash = StateHash::FromKey(0x10000, 0x0000'87F1, 0x2000'0000);
  EXPECT_EQ(hash.Entry(0x3210), 0x0F79);
  EXPECT_EQ(hash.Entry(0x44F4), 0x88A8);
}

TEST(StateHashTest, RecoversAnyMultiplierAndLevels) {
  Random random(5);
  for (int trial = 0; trial < 60; ++trial) {
    // Even multipliers too, and from 2 to 16 distinct levels.
    StateHash hash{static_cast<uint32_t>(random.Next()) << trial % 4, {}};
    for (int k = 0; k < 16; ++k) hash.levels[k] = static_cast<uint8_t>(k % (2 + trial % 15));
    random.Shuffle(std::span<uint8_t>(hash.levels));
    EXPECT_TRUE(IsRecovered(*TableOf(hash))) << hash.multiplier;
  }
}

TEST(StateHashTest, OneWrongStateIsEnoughToRefuse) {
  for (const int state : {0, 1, 40'001, 65'535}) {
    const auto table = TableOf(StateHash::FromKey(0x27D4EB2F, 0xFF0214F2, 0x0C0E0E11));
    ASSERT_TRUE(IsRecovered(*table));
    (*table)[state] ^= 0x0100;
    EXPECT_FALSE(RecoverStateHash(*table).has_value()) << state;
  }
}

TEST(StateHashTest, GivesUpOnANearlyConstantTable) {
  const auto table = TableOf({1, {}});
  EXPECT_TRUE(IsRecovered(*table));
  (*table)[12'345] = 1;
  EXPECT_FALSE(RecoverStateHash(*table).has_value());
}

}  // namespace
}  // namespace tierline
