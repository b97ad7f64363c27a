// Reading ahead of routing, sharing reads, and what a run leaves for the next.
#include <numeric>
#include <thread>

#include "io/trace.h"
#include "runtime/handles.h"
#include "tests/runtime/host.h"

namespace tierline {
namespace {

class AheadTest : public testing::Test {
 protected:
  static int64_t Count(const Host& host, tierline_counter counter) {
    return host.Count(TIERLINE_EXPERT, counter);
  }
  static std::vector<int32_t> From(int first) {
    std::vector<int32_t> ids(Tiny::kTopK);
    std::iota(ids.begin(), ids.end(), first);
    return ids;
  }
  // Room for every dense weight, and for a few experts.
  static api::Settings Tight(api::Settings more = {}) {
    more.insert(more.end(), {{"ram", "1G"}, {"pin", "expert=nvme"}});
    return more;
  }
  // Each read takes so long that any guess would pay.
  static Seams SlowDrive() {
    auto reader = std::make_unique<UnrulyReader>(1);
    reader->SetDelay(std::chrono::microseconds(500));
    return {std::move(reader)};
  }
  // Room for the routers and about a third of the experts of layers 0 and 1.
  static api::Settings FewExperts(api::Settings more = {}) {
    more.insert(more.end(), {{"ram", "least+2"},
                             {"pin", "router=ram"},
                             {"pin", "spine=nvme"},
                             {"pin", "mixer=nvme"},
                             {"pin", "head=nvme"}});
    return more;
  }
  static void GiveTheDriveTime(const Host& host) {
    host.model()->model->store->cache().FinishGuesses();
  }

  TempFolder folder_;
  Random random_{3};
  const std::vector<float> x_ = RandomFloats(Tiny::kWidth, random_);
};

TEST_F(AheadTest, OneLayersRoutingGivesAwayTheNextsAndChangesNoBit) {
  const Host on(FewExperts(), TinyModelPath(), SlowDrive());
  const Host off(FewExperts({{"prediction", "off"}}));
  for (int token = 0; token < 120; ++token) {
    const auto ids = From(static_cast<int>(4 * random_.Below(12)));
    for (const int layer : {0, 1}) {
      ASSERT_TRUE(
          SameBits(on.Experts(layer, x_, ids).value(), off.Experts(layer, x_, ids).value()));
      GiveTheDriveTime(on);
    }
    ASSERT_OK(on.Experts(2, x_, {0}).status());
    ASSERT_OK(off.Experts(2, x_, {0}).status());
    GiveTheDriveTime(on);
  }
  EXPECT_EQ(Count(off, TIERLINE_GUESSES), 0);
  EXPECT_GT(Count(on, TIERLINE_GUESSES_USED), 100);
  EXPECT_LT(Count(on, TIERLINE_MISSES), Count(off, TIERLINE_MISSES));
  EXPECT_LE(Count(on, TIERLINE_GUESSES_USED) + Count(on, TIERLINE_GUESSES_WASTED),
            Count(on, TIERLINE_GUESSES));
}

TEST_F(AheadTest, TheNextRouterIsAppliedToAHint) {
  Blueprint blueprint = TinyBlueprint();
  blueprint.weights.push_back(
      {"blk.1.ffn_gate_inp.weight", FindCodec("F32"), {Tiny::kWidth, Tiny::kExperts}});
  ASSERT_OK(WriteModel(blueprint, folder_ / "model.gguf"));
  const Host host(FewExperts(), folder_ / "model.gguf", SlowDrive());
  for (int token = 0; token < 60; ++token) {
    const auto x = RandomFloats(Tiny::kWidth, random_);
    const auto logits = host.Matmul({"blk.1.ffn_gate_inp"}, x).value();
    std::vector<int32_t> best(Tiny::kExperts);
    std::iota(best.begin(), best.end(), 0);
    std::ranges::sort(best, std::greater(), [&](int32_t expert) { return logits[expert]; });
    ASSERT_OK(ToStatus(tierline_hint_router_input(host.model(), 0, x.data(), 1, Tiny::kWidth)));
    ASSERT_OK(host.Experts(0, x, From(0)).status());
    GiveTheDriveTime(host);
    ASSERT_OK(host.Experts(1, x, {best.begin(), best.begin() + Tiny::kTopK}).status());
  }
  EXPECT_GT(Count(host, TIERLINE_GUESSES_USED), 40);
  EXPECT_THAT(ToStatus(tierline_hint_router_input(host.model(), 0, x_.data(), 1, 7)),
              FailsWith("take 640 inputs"));
}

TEST_F(AheadTest, AChunkReadsEachExpertOnceAndRequestsShareReads) {
  const Host tight({{"ram", "least+60"}, {"pin", "expert=nvme"}, {"prediction", "off"}});
  std::vector<int32_t> ids(40 * Tiny::kTopK);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(i * 7 % Tiny::kExperts);
  ASSERT_OK(tight.Experts(2, RandomFloats(40 * Tiny::kWidth, random_), ids).status());
  EXPECT_EQ(Count(tight, TIERLINE_MISSES), Tiny::kExperts);

  const Host host(Tight({{"prediction", "off"}}), TinyModelPath(), SlowDrive());
  const auto request = [&] {
    EXPECT_EQ(AllViews(host.Lease(0, From(8), 60'000)->get())->size(), 12);
  };
  {
    const std::array threads = {std::jthread(request), std::jthread(request),
                                std::jthread(request)};
  }
  EXPECT_EQ(Count(host, TIERLINE_MISSES), Tiny::kTopK);
}

TEST_F(AheadTest, APromptsRowsLoadWhileTheCallerDoesNothing) {
  const Host host({{"ram", "1G"}, {"pin", "table=nvme"}});
  std::vector<int64_t> rows(9000);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<int64_t>(i % 6000 * 3);
  ASSERT_OK(ToStatus(tierline_prefetch_rows(host.model(), host.Id("ple_ngram_embd"), rows.data(),
                                            std::ssize(rows))));
  while (host.Count(TIERLINE_TABLE, TIERLINE_GUESSES) < 6000) std::this_thread::yield();
  EXPECT_TRUE(SameBits(*host.Rows("ple_ngram_embd", rows),
                       *Host({{"ram", "1G"}}).Rows("ple_ngram_embd", rows)));
  EXPECT_EQ(host.Count(TIERLINE_TABLE, TIERLINE_MISSES), 0);
  EXPECT_EQ(host.Count(TIERLINE_TABLE, TIERLINE_GUESSES_USED), 6000);
}

TEST_F(AheadTest, RowsOfEachTypeSurviveATinyCacheAndAnUnrulyDrive) {
  for (const char* type : {"BF16", "Q8_0", "IQ4_NL"}) {
    for (const char* name : {"ple_ngram_embd", "per_layer_token_embd"}) {
      const auto path = folder_ / (std::string(name) + type);
      ASSERT_OK(WriteModel(
          {.weights = {{std::string(name) + ".weight", FindCodec(type), {160, 3000}}}}, path));
      const Host host({{"ram", "least"}}, path, {std::make_unique<UnrulyReader>(4)});
      std::vector<int64_t> rows(1500);
      for (int64_t& row : rows) row = random_.Below(random_.Below(2) == 0 ? 100 : 3000);
      ASSERT_OK(ToStatus(tierline_prefetch_rows(host.model(), 0, rows.data() + 700, 800)));
      EXPECT_TRUE(SameBits(host.Rows(name, rows).value(),
                           *Host({{"ram", "1G"}, {"pin", "table=ram"}}, path).Rows(name, rows)));
    }
  }
}

TEST_F(AheadTest, ATraceHoldsWholeTokensFromOperationsAndLeases) {
  const Host host({{"ram", "1G"}, {"record-tokens", "3"}});
  const auto save = [&] {
    return ToStatus(tierline_save_trace(host.model(), (folder_ / "trace").c_str()));
  };
  for (int token = 0; token < 4; ++token) {
    ASSERT_OK(host.Experts(0, x_, From(token)).status());
    ASSERT_OK(host.Lease(1, From(10 + token)).status());
    if (token == 0) {
      EXPECT_THAT(save(), FailsWith("no token has been through every layer"));
    }
    ASSERT_OK(host.Experts(2, x_, From(20 + token)).status());
  }
  ASSERT_OK(save());
  ASSERT_OK_AND_ASSIGN(const Trace trace, Trace::Read(folder_ / "trace"));
  EXPECT_EQ(trace.tokens, 3);
  EXPECT_THAT(trace.Chosen(2, 1), testing::ElementsAre(12, 13, 14, 15));
  EXPECT_THAT(ToStatus(tierline_save_trace(host.model(), TinyModelPath().c_str())),
              FailsWith("the model itself"));
}

TEST_F(AheadTest, AWarmStartMissesNothingOfTheLastRunAndOnlyFitsItsModel) {
  const auto path = folder_ / "hot";
  // The cache then has room for the largest dense weight, and so for all that this run uses.
  const api::Settings settings = Tight({{"pin", "spine=nvme"}});
  const auto run = [&](const Host& host) {
    for (int token = 0; token < 6; ++token)
      ASSERT_OK(host.Experts(0, x_, From(token % 3 * 4)).status());
  };
  {
    const Host first(settings);
    run(first);
    ASSERT_OK(ToStatus(tierline_save_hot_set(first.model(), path.c_str())));
  }
  const Host second(settings);
  ASSERT_OK(ToStatus(tierline_warm_start(second.model(), path.c_str())));
  const int64_t read = Count(second, TIERLINE_READ_BYTES);
  run(second);
  EXPECT_EQ(Count(second, TIERLINE_READ_BYTES), read);

  ASSERT_OK(WriteRandomModel(TinyBlueprint(), 2, folder_ / "tuned.gguf",
                             [](int64_t, int64_t) { return absl::OkStatus(); }));
  const Host tuned(Tight(), folder_ / "tuned.gguf");
  EXPECT_THAT(ToStatus(tierline_warm_start(tuned.model(), path.c_str())),
              FailsWith("another model"));
  EXPECT_THAT(ToStatus(tierline_warm_start(tuned.model(), TinyModelPath().c_str())),
              FailsWith("not a hot set"));
}

}  // namespace
}  // namespace tierline
