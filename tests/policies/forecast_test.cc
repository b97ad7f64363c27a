#include "policies/forecast_eviction.h"
#include "policies/guesser.h"
#include "policies/ledger.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

constexpr int64_t kBytes = 1 << 20;

Ledger MakeLedger(int64_t capacity) {
  return {capacity, std::make_unique<ForecastEviction>(ExpertCounts{{0, 64}}, 64)};
}

void Use(Ledger& ledger, const UnitKey& unit, int64_t bytes = kBytes) {
  const auto slot = ledger.Find(unit);
  if (slot) ledger.Pin(*slot);
  ledger.Unpin(slot ? *slot : ledger.Admit(unit, bytes).value());
}

void Route(Ledger& ledger, const std::vector<int32_t>& experts, int64_t tokens = 1) {
  ledger.policy().Routed(0, experts, tokens);
  for (const int32_t expert : experts) Use(ledger, UnitKey::Expert(0, expert));
}

bool Holds(const Ledger& ledger, int expert) {
  return ledger.Find(UnitKey::Expert(0, expert)).has_value();
}

TEST(ForecastEvictionTest, OfEquallyUsedExpertsTheLargerGoes) {
  for (const int large : {0, 1}) {
    Ledger ledger = MakeLedger(3 * kBytes);
    ledger.policy().Routed(0, std::vector{0, 1}, 1);
    for (const int expert : {0, 1})
      Use(ledger, UnitKey::Expert(0, expert), expert == large ? 2 * kBytes : kBytes / 2);
    Route(ledger, {2});
    EXPECT_FALSE(Holds(ledger, large));
    EXPECT_TRUE(Holds(ledger, 1 - large));
  }
}

TEST(ForecastEvictionTest, APromptLeavesWhatDecodingUses) {
  Ledger ledger = MakeLedger(6 * kBytes);
  for (int token = 0; token < 30; ++token) Route(ledger, {0, 1, 2, 3});
  std::vector<int32_t> prompt(600);
  for (int i = 0; i < 600; ++i) prompt[i] = 4 + i % 60;
  Route(ledger, prompt, 300);
  for (const int expert : {0, 1, 2, 3}) EXPECT_TRUE(Holds(ledger, expert));
}

TEST(ForecastEvictionTest, OtherUnitsStayWhileUsedAndThenAgeOut) {
  Ledger ledger = MakeLedger(4 * kBytes);
  const UnitKey band = UnitKey::Rows(7, 0, 16);
  Use(ledger, band);
  for (int token = 0; token < 50; ++token) {
    Route(ledger, {token});
    ASSERT_TRUE(ledger.Find(band).has_value());
    Use(ledger, band);
  }
  for (int token = 0; token < 200; ++token) Route(ledger, {token % 4});
  EXPECT_FALSE(ledger.Find(band).has_value());
}

TEST(ForecastEvictionTest, AnyMixOfCallsKeepsPinsAndCanEmptyThePool) {
  Random random(1);
  Ledger ledger = MakeLedger(12 * kBytes);
  std::vector<Slot> pins;
  ledger.on_eviction = [&](const UnitKey& unit) {
    EXPECT_EQ(std::ranges::count(pins, *ledger.Find(unit)), 0);
  };
  for (int step = 0; step < 5000; ++step) {
    const auto number = static_cast<int32_t>(random.Below(24));
    const UnitKey unit =
        random.Below(5) > 0 ? UnitKey::Expert(0, number) : UnitKey::Rows(1, number, number + 1);
    if (random.Below(3) == 0) ledger.policy().Routed(0, {&number, 1}, 1);
    auto slot = ledger.Find(unit);
    slot ? ledger.Pin(*slot) : void(slot = ledger.Admit(unit, kBytes));
    ASSERT_TRUE(slot.has_value());
    pins.push_back(*slot);
    if (random.Below(9) == 0) ledger.policy().Expected(*slot);
    if (random.Below(9) == 0) ledger.Forget(*slot);
    random.Shuffle(std::span(pins));
    for (; pins.size() > 5; pins.pop_back()) ledger.Unpin(pins.back());
  }
  for (const Slot slot : std::exchange(pins, {})) ledger.Unpin(slot);
  ledger.EvictDownTo(0);
  EXPECT_EQ(ledger.used_bytes(), 0);
}

// Guesses made in the last 100 of 400 rounds, in which a predictor is sure of experts 0 to 3.
int64_t Guesses(bool right, const Guesser::Round& round) {
  Guesser guesser;
  guesser.LearnReadCost(50e-6, 1);
  const std::vector<float> scores = {0.9F, 0.9F, 0.9F, 0.9F, 0, 0};
  int64_t made = 0;
  for (int i = 0; i < 400; ++i) {
    const auto guesses =
        std::ssize(guesser.Choose(Predictor::kHistory, scores, 8, [](int) { return true; }));
    made += i >= 300 ? guesses : 0;
    guesser.Resolve(right ? std::vector{0, 1, 2, 3} : std::vector{4, 5}, true);
    guesser.Learn({round.stall_seconds, round.misses, round.guesses_were_late && guesses > 0});
  }
  return made;
}

TEST(GuesserTest, GuessesOnlyWhatIsUsefulAndHasTime) {
  EXPECT_EQ(Guesses(true, {500e-6, 2, false}), 400);
  EXPECT_EQ(Guesses(false, {500e-6, 2, false}), 0);
  EXPECT_EQ(Guesses(true, {0, 2, false}), 0);
  EXPECT_THAT(Guesses(true, {500e-6, 2, true}), testing::AllOf(testing::Gt(0), testing::Le(4)));
}

}  // namespace
}  // namespace tierline
