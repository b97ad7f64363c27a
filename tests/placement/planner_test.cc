#include "placement/planner.h"

#include "io/sizes.h"
#include "placement/catalogue.h"
#include "placement/routing.h"
#include "placement/trace_sim.h"
#include "tests/support/checks.h"
#include "tools/synth/flash_next.h"

namespace tierline {
namespace {

using enum WeightClass;

Manifest ModelOf(Build build, const FlashNextSize& size) {
  return *Manifest::FromContainer(*FlashNextBlueprint(build, size, 1).Headers("model"));
}

Hardware HardwareOf(const char* cpu, const char* drive, const char* gpu = "rtx4070") {
  return {0, FindCpu(cpu)->Rates(), FindGpu(gpu)->Rates(), FindDrive(drive)->Rates()};
}

// Every tier of every class, every form, and every share of the KV store.
double FastestOfAll(const Planner& planner, const PlanRequest& request, const Usage& usage,
                    const Hardware& hardware) {
  const bool has_gpu = !request.vram_bytes.empty();
  std::vector<Candidate> all(1);
  const auto vary = [&](int least, int most, const auto& set) {
    std::vector<Candidate> more;
    for (Candidate candidate : all) {
      for (int value = least; value <= most; ++value) {
        set(candidate, value);
        more.push_back(candidate);
      }
    }
    all = std::move(more);
  };
  for (const WeightClass kind : {kRouter, kMixer, kSpine, kHead, kExpert}) {
    vary(has_gpu ? 0 : 1, kind == kExpert ? 1 : 2,
         [&](Candidate& of, int tier) { of.choices.highest[kind] = static_cast<Tier>(tier); });
  }
  for (const WeightClass kind : {kSpine, kExpert}) {
    vary(0, request.form == FormChoice::kAuto ? Choices::kSteps : 0,
         [&](Candidate& of, int steps) { of.choices.unpacked[kind] = steps; });
  }
  vary(0, Candidate::kKvHalvings, [](Candidate& of, int times) { of.kv_ram_halvings = times; });
  vary(0, has_gpu ? Candidate::kKvHalvings + 1 : 0,
       [](Candidate& of, int times) { of.kv_vram_halvings = times; });
  double least = INFINITY;
  for (const Candidate& candidate : all) {
    if (const auto outlook = planner.Evaluate(request, usage, hardware, candidate); outlook.ok())
      least = std::min(least, outlook->decode.total());
  }
  return least;
}

TEST(PlannerTest, MatchesExhaustiveSearchOnSmallCases) {
  Random random(6);
  for (const Build build : {Build::kMach2, Build::kGyroS}) {
    const Manifest manifest = ModelOf(build, {.layers = 4, .experts = 64, .vocabulary = 32768});
    const Planner planner(manifest, {Isa::kAvx2});
    for (int trial = 0; trial < 12; ++trial) {
      PlanRequest request{.ram_bytes = (200 + random.Below(900)) * kMiB,
                          .threads = 1 << random.Below(4),
                          .arithmetic = {Isa::kAvx2}};
      if (trial % 2 == 1) {
        request.vram_bytes = {(100 + random.Below(500)) * kMiB};
        request.form = FormChoice::kPacked;
      }
      const Usage usage{.context = 1024 << random.Below(7), .prompt = 64};
      const Hardware hardware = HardwareOf("5900x", random.Below(2) == 0 ? "sata" : "pcie5");
      ASSERT_OK_AND_ASSIGN(const Outlook best, planner.Best(request, usage, hardware));
      // The search leaves gains of a fifth of a percent, for each thing that it turns.
      EXPECT_LE(best.decode.total(), 1.01 * FastestOfAll(planner, request, usage, hardware))
          << "trial " << trial;
    }
  }
}

class Mach2PlanTest : public testing::Test {
 protected:
  Outlook Best() const { return planner_.Best(request_, usage_, hardware_).value(); }
  bool IsUnpacked(const Outlook& outlook) const {
    return outlook.plan.weights[manifest_.Find("blk.0.attn_qkv.weight")].unpacked;
  }

  Manifest manifest_ = ModelOf(Build::kMach2, {.table_rows = kRealTableRows});
  Planner planner_{manifest_, {Isa::kAvx2}};
  PlanRequest request_{.ram_bytes = 16 * kGiB, .threads = 2, .arithmetic = {Isa::kAvx2}};
  Usage usage_;
  Hardware hardware_ = HardwareOf("5900x", "pcie4");
};

TEST_F(Mach2PlanTest, UnpacksOnlyWhileTheCoresAreTheLimit) {
  EXPECT_TRUE(IsUnpacked(Best()));
  request_.threads = 12;
  EXPECT_FALSE(IsUnpacked(Best()));
}

TEST_F(Mach2PlanTest, MoreMemoryIsNeverSlower) {
  usage_.context = 32768;
  for (const bool of_gpu : {false, true}) {
    double before = 0;
    for (int64_t bytes = kGiB; bytes < 64 * kGiB; bytes = bytes * 3 / 2) {
      of_gpu ? void(request_.vram_bytes = {bytes}) : void(request_.ram_bytes = bytes);
      const double speed = Best().decode_tok_s();
      EXPECT_GE(speed, 0.99 * before) << bytes;
      before = speed;
    }
  }
}

TEST_F(Mach2PlanTest, TheTableStaysOnTheDriveAndDenseWeightsGoToTheGpu) {
  request_.vram_bytes = {12 * kGiB};
  const Plan plan = Best().plan;
  EXPECT_EQ(plan.resident_bytes[kTable], 0);
  for (const char* name : {"blk.0.attn_qkv.weight", "output.weight"})
    EXPECT_TRUE(plan.vram.resident[manifest_.Find(name)]) << name;
  EXPECT_GT(plan.vram.gpus[0].cache_bytes, 8 * kGiB);
}

TEST_F(Mach2PlanTest, PinsHoldAndCostSpeed) {
  request_.vram_bytes = {12 * kGiB};
  usage_.context = 32768;
  const double free = Best().decode_tok_s();
  request_.pinned[kHead] = Tier::kRam;
  usage_.kv_pin = Tier::kRam;
  const Outlook pinned = Best();
  EXPECT_FALSE(pinned.plan.vram.resident[manifest_.Find("output.weight")]);
  EXPECT_EQ(std::pair(pinned.kv.vram_bytes, pinned.kv.ram_bytes), std::pair(0L, 32768L * 24576));
  EXPECT_LT(pinned.decode_tok_s(), free);
}

TEST_F(Mach2PlanTest, TheLeastBudgetsWorkAndNoSmallerOnesDo) {
  usage_ = {.context = 131072, .sequences = 2, .draft = Draft::Mtp(manifest_)};
  request_.vram_bytes = {kMiB};
  ASSERT_OK_AND_ASSIGN(const LeastBudgets least, planner_.Least(request_, usage_, hardware_));
  const auto fits = [&](int64_t less_ram, int64_t less_vram) {
    request_.ram_bytes = least.ram_bytes - less_ram;
    request_.vram_bytes = {least.vram_bytes[0] - less_vram};
    return planner_.Best(request_, usage_, hardware_).ok();
  };
  EXPECT_TRUE(fits(0, 0));
  EXPECT_FALSE(fits(kMiB, 0));
  EXPECT_FALSE(fits(0, kMiB));
}

TEST_F(Mach2PlanTest, TheChunkGrowsWhileItHelpsPrefill) {
  hardware_ = HardwareOf("5900x", "sata");
  usage_.prompt = 8192;
  EXPECT_GE(Best().plan.chunk_tokens, 1024);
  usage_.prompt = 50;
  EXPECT_LE(Best().plan.chunk_tokens, 64);
}

TEST(LocalityTest, MissesAreCloseToLrus) {
  const Trace trace = GenerateTrace(6000, 4, 512, 10);
  const Locality locality(trace);
  for (const double pool : {0.1, 0.25, 0.5}) {
    const TraceCounts counts = SimulateTrace(trace, pool, PolicyChoice::kLru);
    const double counted =
        static_cast<double>(counts.misses) / static_cast<double>(counts.accesses);
    EXPECT_NEAR(locality.Missed(pool, 1, 1) / locality.Used(1, 1), counted, 0.06 * counted);
  }
}

}  // namespace
}  // namespace tierline
