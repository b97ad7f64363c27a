// Sizes that published files have, and that llama.cpp logged for them.
#include "io/sizes.h"
#include "placement/catalogue.h"
#include "placement/planner.h"
#include "tests/support/checks.h"
#include "tests/support/listing.h"

namespace tierline {
namespace {

using enum WeightClass;

constexpr const char* kFlashNext = "qwen3.8-flash-next-UD-Q4_K_XL";

class ListingsTest : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT(TestData("headers")); }

  static KvPlan KvOf(const std::string& name, const Usage& usage) {
    const Attention attention = Attention::Of(ListedModel(name));
    EXPECT_EQ(attention.certainty, Attention::Certainty::kKnown);
    return {attention, usage, 512};
  }
  static std::string Logged(int64_t bytes) {
    return absl::StrFormat("%.2f", static_cast<double>(bytes) / kMiB);
  }
};

TEST_F(ListingsTest, FlashNextHasItsPublishedBytesByClass) {
  constexpr std::array kClasses = {kExpert, kTable, kSpine, kMixer, kHead, kEmbedding};
  const std::map<std::string, std::array<int64_t, 6>> published = {
      {"UD-IQ3_XXS", {48627712000, 28800138240, 2526469120, 691159040, 521472000, 521472000}},
      {"UD-IQ4_XS", {59519795200, 28800138240, 3201187840, 691159040, 521472000, 675430400}},
      {"UD-Q4_K_XL", {77017907200, 28800138240, 3201187840, 691159040, 675430400, 675430400}},
      {"Q8_0", {128345702400, 54400261120, 3175198720, 679608320, 675430400, 675430400}}};
  for (const auto& [build, bytes] : published) {
    const auto totals = ListedModel("qwen3.8-flash-next-" + build).Totals();
    for (size_t i = 0; i < kClasses.size(); ++i)
      EXPECT_EQ(totals[kClasses[i]].bytes, bytes[i]) << build << " " << ClassName(kClasses[i]);
    EXPECT_EQ(totals[kRouter].bytes, 252149760);
    EXPECT_EQ(totals[kSmall].bytes, 10227200);
  }
}

TEST_F(ListingsTest, OtherFamiliesHaveTheirPublishedBytes) {
  // Experts, embedding, head, the rest, and KV for a token.
  const std::map<std::string, std::array<int64_t, 5>> published = {
      {"qwen3-30b-a3b-Q4_K_M", {17553162240, 175030272, 255252480, 567271424, 98304}},
      {"gpt-oss-120b-MXFP4", {61073326080, 615329280, 615329280, 1070339328, 36864}},
      {"deepseek-v3.1-terminus-Q4_K", {367823683584, 521256960, 521256960, 9019492352, 70272}},
      {"glm-4.5-air-Q4_K", {61547216896, 349175808, 349175808, 4263164928, 188416}}};
  for (const auto& [name, bytes] : published) {
    const auto totals = ListedModel(name).Totals();
    const int64_t rest =
        totals[kSpine].bytes + totals[kMixer].bytes + totals[kRouter].bytes + totals[kSmall].bytes;
    EXPECT_THAT(bytes,
                testing::ElementsAre(totals[kExpert].bytes, totals[kEmbedding].bytes,
                                     totals[kHead].bytes, rest, KvOf(name, {}).bytes_per_token))
        << name;
  }
}

TEST_F(ListingsTest, FlashNextHasItsLoggedKvAndState) {
  const KvPlan plain = KvOf(kFlashNext, {.context = 8192});
  EXPECT_EQ(Logged(plain.bytes), "192.00");
  EXPECT_EQ(Logged(plain.indexer_bytes), "24.00");
  EXPECT_EQ(Logged(plain.state_bytes), "112.57");
  EXPECT_EQ(Logged(KvOf(kFlashNext, {.context = 65536, .kv_type = FindCodec("Q8_0")}).bytes),
            "816.00");

  const KvPlan drafted = KvOf(kFlashNext, {.context = 204800,
                                           .kv_type = FindCodec("Q8_0"),
                                           .draft = Draft::Mtp(ListedModel(kFlashNext))});
  EXPECT_EQ(Logged(drafted.bytes), "2550.00");
  EXPECT_EQ(drafted.indexer_bytes_per_token, 1632);
  EXPECT_EQ(Logged(drafted.state_bytes), "450.28");
  EXPECT_EQ(Logged(drafted.draft_bytes), "239.06");
}

TEST_F(ListingsTest, OtherFamiliesHaveTheirLoggedKv) {
  EXPECT_EQ(Logged(KvOf("qwen3-30b-a3b-Q4_K_M", {.context = 16384}).bytes), "1536.00");
  const KvPlan windowed = KvOf("gpt-oss-120b-MXFP4", {.context = 32768, .sequences = 4});
  EXPECT_EQ(Logged(windowed.bytes), "4608.00");
  EXPECT_EQ(Logged(windowed.window_bytes), "36.00");
  const KvPlan latent =
      KvOf("deepseek-v3.1-terminus-Q4_K", {.context = 65536, .kv_type = FindCodec("Q8_0")});
  EXPECT_EQ(Logged(latent.bytes), "2333.25");
}

TEST_F(ListingsTest, EveryListingGetsAPlanWithinItsBudgets) {
  Hardware hardware = TypicalHardware();
  hardware.gpu = FindGpu("rtx4070")->Rates();
  const PlanRequest request{.ram_bytes = 32 * kGiB, .threads = 6, .vram_bytes = {12 * kGiB}};
  for (const auto& entry : std::filesystem::directory_iterator(TestData("headers"))) {
    if (entry.path().extension() != ".tsv") continue;
    const Manifest manifest = ListedModel(entry.path().stem());
    ASSERT_OK_AND_ASSIGN(const Outlook outlook,
                         Planner(manifest, request.arithmetic, nullptr, GpuKernels::kHosts)
                             .Best(request, {.context = 8192}, hardware));
    const Plan& plan = outlook.plan;
    EXPECT_LE(plan.total_bytes() + plan.request.host_bytes, 32 * kGiB) << entry;
    EXPECT_LE(plan.vram.gpus[0].total_bytes() + plan.request.host_vram_bytes, 12 * kGiB) << entry;
    EXPECT_GT(plan.vram.resident_bytes[kSpine], 0) << entry;
    EXPECT_LT(outlook.decode.least(hardware), outlook.decode.total()) << entry;
  }
}

}  // namespace
}  // namespace tierline
