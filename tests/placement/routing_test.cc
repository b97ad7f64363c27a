#include "placement/routing.h"

#include <set>

#include "policies/ledger.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

constexpr int kLayers = 12;
constexpr int kTokens = 3000;
constexpr int kWarmUp = 1000;

// Calls visit(token, layer, experts).
template <class Visit>
void Generate(Visit visit) {
  std::vector<RoutingGenerator> layers;
  layers.reserve(kLayers);
  for (int layer = 0; layer < kLayers; ++layer) layers.emplace_back(512, 10, layer);
  for (int token = 0; token < kTokens; ++token) {
    for (int layer = 0; layer < kLayers; ++layer) visit(token, layer, layers[layer].Next());
  }
}

// The expected figures are those published for Qwen3.8-Flash-Next.
TEST(RoutingTest, LruMissesAsOnTheRealModel) {
  for (const auto& [share, percent] : {std::pair(10, 31.4), {25, 12.9}, {50, 3.35}}) {
    Ledger ledger(kLayers * 512 * share / 100, MakeLru());
    double misses = 0;
    Generate([&](int token, int layer, std::span<const uint16_t> experts) {
      for (const uint16_t expert : experts) {
        const auto slot = ledger.Find(UnitKey::Expert(layer, expert));
        if (slot) ledger.Pin(*slot);
        ledger.Unpin(slot ? *slot : ledger.Admit(UnitKey::Expert(layer, expert), 1).value_or(0));
        misses += !slot && token >= kWarmUp ? 1 : 0;
      }
    });
    EXPECT_NEAR(100 * misses / (kLayers * 10 * (kTokens - kWarmUp)), percent, 0.08 * percent);
  }
}

TEST(RoutingTest, ExpertsRecurAsOnTheRealModel) {
  std::map<std::pair<int, int>, int> last_use;
  std::vector<int> gaps;
  Generate([&](int token, int layer, std::span<const uint16_t> experts) {
    ASSERT_EQ(std::set(experts.begin(), experts.end()).size(), 10);
    for (const int expert : experts) {
      const auto [entry, is_first] = last_use.try_emplace({layer, expert}, token);
      if (!is_first && token >= kWarmUp) gaps.push_back(token - entry->second);
      entry->second = token;
    }
  });
  for (const auto& [within, percent] :
       {std::pair(1, 39.6), {4, 56.6}, {16, 74.5}, {64, 89.3}, {256, 96.8}}) {
    const auto count =
        std::ranges::count_if(gaps, [most = within](int gap) { return gap <= most; });
    EXPECT_NEAR(100.0 * static_cast<double>(count) / static_cast<double>(gaps.size()), percent, 1)
        << within;
  }
}

TEST(RoutingTest, ATokenMayUseEveryExpert) {
  const auto experts = RoutingGenerator(4, 4, 1).Next().size();
  EXPECT_EQ(experts, 4);
}

}  // namespace
}  // namespace tierline
