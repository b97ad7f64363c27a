#include "policies/ledger.h"

#include "placement/units.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

UnitKey Unit(int number) { return UnitKey::Expert(0, number); }

Slot MustAdmit(Ledger& ledger, const UnitKey& unit, int64_t bytes) {
  const auto slot = ledger.Admit(unit, bytes);
  EXPECT_TRUE(slot.has_value());
  return slot.value_or(0);
}

// Returns whether it was a hit.
bool Touch(Ledger& ledger, const UnitKey& unit, int64_t bytes = 1) {
  const auto slot = ledger.Find(unit);
  if (slot) ledger.Pin(*slot);
  ledger.Unpin(slot ? *slot : MustAdmit(ledger, unit, bytes));
  return slot.has_value();
}

TEST(LedgerTest, EvictsTheLeastRecentlyUsedThatIsNotPinned) {
  Ledger ledger(3, MakeLru());
  std::vector<int64_t> evicted;
  ledger.on_eviction = [&](const UnitKey& unit) { evicted.push_back(unit.begin); };
  MustAdmit(ledger, Unit(0), 1);
  for (const int number : {1, 2, 1, 3, 4}) Touch(ledger, Unit(number));
  EXPECT_THAT(evicted, testing::ElementsAre(2, 1));
}

TEST(LedgerTest, RefusesWithoutEvictingWhenPinsLeaveNoRoom) {
  Ledger ledger(10, MakeLru());
  const Slot pinned = MustAdmit(ledger, Unit(0), 6);
  Touch(ledger, Unit(1), 4);
  EXPECT_FALSE(ledger.Admit(Unit(2), 5).has_value());
  EXPECT_TRUE(ledger.Find(Unit(1)).has_value());
  ledger.Unpin(pinned);
  MustAdmit(ledger, Unit(2), 10);
}

TEST(LedgerTest, AForgottenUnitKeepsItsRoomUntilItsLastPin) {
  Ledger ledger(2, MakeLru());
  const Slot failed = MustAdmit(ledger, Unit(0), 1);
  ledger.Forget(failed);
  EXPECT_NE(MustAdmit(ledger, Unit(0), 1), failed);
  ledger.Unpin(failed);
  EXPECT_EQ(ledger.used_bytes(), 1);
  EXPECT_TRUE(ledger.Find(Unit(0)).has_value());
}

TEST(LedgerTest, RangesNeverOverlapOrLeaveThePool) {
  Random random(1);
  Ledger ledger(300, MakeLru());
  for (int step = 0; step < 3000; ++step) {
    Touch(ledger, Unit(static_cast<int>(random.Below(40))), 1 + random.Below(30));
    std::vector<int> owners(300);
    for (int number = 0; number < 40; ++number) {
      const auto slot = ledger.Find(Unit(number));
      const Range range = slot ? ledger.RangeOf(*slot) : Range();
      for (int64_t i = 0; i < range.bytes; ++i) ASSERT_EQ(++owners.at(range.offset + i), 1);
    }
    ASSERT_EQ(std::ranges::count(owners, 1), ledger.used_bytes());
  }
  MustAdmit(ledger, Unit(99), 300);
}

// The share of a full pool that holds the codes of Mach-2 experts.
double UsefulShare(int64_t capacity, bool one_rate_per_expert) {
  constexpr int kExperts = 24'576;
  Random random(2);
  std::vector<UnitExtents> pieces(kExperts);
  std::vector<int64_t> code_bytes(kExperts);
  int64_t rate = 0;
  for (int i = 0; i < 3 * kExperts; ++i) {
    if (i % 3 == 0 || !one_rate_per_expert) rate = std::array{4, 5, 5, 6, 7, 8, 8}[random.Below(7)];
    code_bytes[i / 3] += 51'200 * rate;
    pieces[i / 3].push_back({0, 0, 51'200 * rate});
  }
  Ledger ledger(capacity, MakeLru());
  for (int step = 0; step < 200'000; ++step) {
    const auto expert = static_cast<int>(random.Below(kExperts));
    Touch(ledger, Unit(expert), UnitBytes(pieces[expert]));
  }
  int64_t useful = 0;
  for (int expert = 0; expert < kExperts; ++expert)
    useful += ledger.Find(Unit(expert)) ? code_bytes[expert] : 0;
  return static_cast<double>(useful) / static_cast<double>(capacity);
}

TEST(LedgerTest, MixedRateExpertsWasteLittle) {
  for (const bool one_rate : {true, false}) {
    EXPECT_GT(UsefulShare(int64_t{8} << 30, one_rate), 0.97);
    EXPECT_GT(UsefulShare(int64_t{2} << 30, one_rate), 0.95);
  }
}

}  // namespace
}  // namespace tierline
