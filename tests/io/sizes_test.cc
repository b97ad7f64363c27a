#include "io/sizes.h"

#include "tests/support/checks.h"

namespace tierline {
namespace {

TEST(SizesTest, ReadsWhatPeopleType) {
  for (const char* text : {"12G", "12g", "12 GiB", " 12gib\r\n", "12Gi", "12288M", "12.0G",
                           "12\u00a0GiB", "12884901888"}) {
    EXPECT_EQ(ParseSize(text).value_or(-1), 12 * kGiB) << text;
  }
  EXPECT_EQ(*ParseSize("11.5gb"), 11'500'000'000);
  EXPECT_EQ(*ParseSize(".5T"), 512 * kGiB);
  EXPECT_EQ(*ParseSize("7 B"), 7);
}

TEST(SizesTest, RefusesWhatIsUnclear) {
  for (const char* text :
       {"", "G", "-1G", "1,5G", "1 024M", "12X", "12GG", "1.2.3G", "nan", "1e9", "99999999999T"}) {
    EXPECT_THAT(ParseSize(text), FailsWith("is not a size")) << text;
  }
}

TEST(SizesTest, Formats) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(1536 * kMiB), "1.50 GiB");
  EXPECT_EQ(FormatSize(200 * kMiB), "200.0 MiB");
}

}  // namespace
}  // namespace tierline
