// The blueprints against the published files, without writing either.
#include "io/names.h"
#include "tests/support/checks.h"
#include "tools/synth/flash_next.h"

namespace tierline {
namespace {

struct Sums {
  explicit Sums(Build build) {
    for (const Tensor& tensor :
         FlashNextBlueprint(build, {.table_rows = kRealTableRows}, 1).Tensors()) {
      const int64_t size = *tensor.ExpectedBytes();
      bytes[ReadName(tensor.name, tensor.dim(1) > 1).kind] += size;
      total += size;
      expert_codes += tensor.name.ends_with("m1_d4_trellis") ? size : 0;
      ++tensors;
    }
  }

  PerClass<int64_t> bytes{};
  int64_t total = 0;
  int64_t expert_codes = 0;
  int tensors = 0;
};

TEST(SynthTest, Mach2HasThePublishedSize) {
  const Sums sums(Build::kMach2);
  EXPECT_EQ(sums.tensors, 2405);
  EXPECT_EQ(sums.bytes[WeightClass::kTable], 102'400'491'520);
  EXPECT_EQ(sums.bytes[WeightClass::kHead], 417'177'600);
  EXPECT_EQ(sums.total - sums.expert_codes - sums.bytes[WeightClass::kTable], 4'066'555'412);
  EXPECT_NEAR(static_cast<double>(sums.total - sums.bytes[WeightClass::kTable]), 27.67e9, 0.005e9);
  EXPECT_NEAR(static_cast<double>(sums.expert_codes) * 8 / 120'795'955'200, 1.565, 0.002);
}

TEST(SynthTest, GyroHasThePublishedBytes) {
  for (const auto& [build, experts, table, head, rest] :
       {std::tuple(Build::kGyroS, 25'794'969'600, 28'800'138'240, 521'472'000, 3'880'865'280),
        {Build::kGyroM, 32'086'425'600, 54'400'261'120, 675'430'400, 5'468'044'800}}) {
    const Sums sums(build);
    EXPECT_EQ(sums.tensors, 1224);
    EXPECT_EQ(sums.bytes[WeightClass::kExpert], experts);
    EXPECT_EQ(sums.bytes[WeightClass::kTable], table);
    EXPECT_EQ(sums.bytes[WeightClass::kHead], head);
    EXPECT_EQ(sums.total - experts - table, rest);
  }
}

}  // namespace
}  // namespace tierline
