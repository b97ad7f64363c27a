// Matchers and helpers that all tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "io/status.h"
#include "kernels/isa.h"
#include "kernels/random.h"
#include "kernels/whole_product.h"

#define ASSERT_OK(expression) ASSERT_EQ(absl::Status(expression), absl::OkStatus())
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ASSERT_OK_AND_ASSIGN_(result, target, expression) \
  auto result = (expression);                             \
  ASSERT_OK(result.status());                             \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define ASSERT_OK_AND_ASSIGN(target, expression) \
  ASSERT_OK_AND_ASSIGN_(TIERLINE_JOIN(result_, __LINE__), target, expression)

#define SKIP_WITHOUT(path) \
  if (!std::filesystem::exists(path)) GTEST_SKIP() << (path) << " is absent; see TIERLINE_TEST_DATA"

namespace tierline {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << "whose status is " << StatusOf(arg);
  return !arg.ok() && std::string(StatusOf(arg).message()).find(text) != std::string::npos;
}

// A path under the reference data, which may be absent.
std::filesystem::path TestData(const std::filesystem::path& relative);

bool SameBits(std::span<const float> a, std::span<const float> b);
std::vector<float> RandomFloats(int64_t count, Random& random);

std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

// Runs once per instruction set of this processor family, and skips those that the CPU lacks.
class IsaTest : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override;
};
std::vector<Isa> BuiltIsas();
std::string IsaTestName(const testing::TestParamInfo<Isa>& info);
#define INSTANTIATE_PER_ISA(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(BuiltIsas()), IsaTestName)

}  // namespace tierline
