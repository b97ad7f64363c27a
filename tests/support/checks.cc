#include "tests/support/checks.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "kernels/vector_ops.h"

namespace tierline {

std::filesystem::path TestData(const std::filesystem::path& relative) {
  const char* folder = std::getenv("TIERLINE_TEST_DATA");  // NOLINT(concurrency-mt-unsafe)
  return (folder != nullptr ? folder : TIERLINE_DEFAULT_TEST_DATA) / relative;
}

bool SameBits(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(as_bytes(a), as_bytes(b));
}

std::vector<float> RandomFloats(int64_t count, Random& random) {
  std::vector<float> values(count);
  for (float& value : values) value = random.Bell();
  return values;
}

std::string ReadFile(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

// Not under /tmp, which may be in memory: tests of direct reads need a drive.
TempFolder::TempFolder() {
  std::string name = std::filesystem::absolute("test-XXXXXX").string();
  EXPECT_NE(mkdtemp(name.data()), nullptr);
  path_ = name;
}

void IsaTest::SetUp() {
  if (!CpuSupports(GetParam())) GTEST_SKIP() << "this CPU lacks " << IsaName(GetParam());
}

std::vector<Isa> BuiltIsas() {
  std::vector<Isa> isas;
  std::ranges::copy_if(kAllIsas, std::back_inserter(isas), [](Isa isa) {
    return isa == Isa::kScalar || ForIsa(kVectorOpsPerIsa, isa) != nullptr;
  });
  return isas;
}

std::string IsaTestName(const testing::TestParamInfo<Isa>& info) {
  std::string name(IsaName(info.param));
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace tierline
