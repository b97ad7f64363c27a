#include "io/ngram.h"

#include "tests/support/checks.h"
#include "tools/synth/flash_next.h"

namespace tierline {
namespace {

// The expected rows are the output of transformers 5.17.0.
TEST(NGramTest, BothDialectsGiveTheReferenceRows) {
  const std::vector<int32_t> tokens = {9707,   11,  1879,   248044, 0, 248319,
                                       248046, 198, 248044, 248044, 42};
  const std::vector<std::array<int64_t, 4>> heads_0_7_8_15 = {
      {16410909, 152932897, 169641436, 300984276}, {18158303, 159566246, 175132467, 307699687},
      {6380558, 148942556, 164226950, 312121804},  {18827606, 142052741, 163793416, 318943450},
      {768795, 154856127, 173280301, 304432235},   {17035305, 148091832, 170263291, 305886554},
      {10833963, 152571316, 160862937, 309167550}, {510813, 153712591, 163100100, 301193391},
      {16849591, 158125394, 162126929, 306260765}, {9663979, 151022725, 170054832, 300986548},
      {4064167, 156147803, 175176707, 314347972}};
  for (const Build build : {Build::kMach2, Build::kGyroS}) {
    ASSERT_OK_AND_ASSIGN(
        const auto found,
        NGramHash::FromMetadata(FlashNextMetadata(build, {.table_rows = kRealTableRows}), 248'320));
    const NGramHash hash = found.value_or(NGramHash());
    ASSERT_THAT(hash.multipliers,
                testing::ElementsAre(23703573157769, 20109073645365, 8052911324071));
    EXPECT_EQ(hash.rows_used(), 320'001'446);
    for (size_t i = 0; i < tokens.size(); ++i) {
      std::array<int64_t, 16> rows{};
      hash.Rows(std::span(tokens).first(i + 1), rows);
      EXPECT_EQ((std::array{rows[0], rows[7], rows[8], rows[15]}), heads_0_7_8_15[i]) << i;
    }
  }
}

TEST(NGramTest, ConstantsThatCannotWorkAreRefused) {
  Metadata metadata = FlashNextMetadata(Build::kGyroS, {.vocabulary = 300});
  metadata.values["qwen4exp.ple.head_vocab_sizes"].integers[3] = 0;
  EXPECT_THAT(NGramHash::FromMetadata(metadata, 300), FailsWith("do not describe one table"));
  metadata.values["qwen4exp.ple.ngram_size"] = Value::Integer(1);
  EXPECT_THAT(NGramHash::FromMetadata(metadata, 300), FailsWith("ngram_size must be"));
  EXPECT_FALSE(NGramHash::FromMetadata({}, 300)->has_value());
}

}  // namespace
}  // namespace tierline
