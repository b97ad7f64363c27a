// GPU 0 and a stream, for tests that are skipped without them.
#pragma once

#include "runtime/gpu/workbench.h"
#include "tests/support/checks.h"

namespace tierline {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override;

  // Each block is an allocation of its own, so that a sanitizer sees where it ends.
  Workbench Bench(bool exact);
  std::vector<float> Product(const Matrix& matrix, bool exact, std::span<const float> x);
  std::vector<float> Decode(const Matrix& matrix);

  std::unique_ptr<Gpu> gpu_;
  Stream stream_ = nullptr;
};

}  // namespace tierline
