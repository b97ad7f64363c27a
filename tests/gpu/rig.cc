#include "tests/gpu/rig.h"

#include <numeric>

namespace tierline {

void GpuTest::SetUp() {
  auto opened = OpenGpu(0);
  if (absl::IsUnimplemented(opened.status())) GTEST_SKIP() << opened.status().message();
  ASSERT_OK_AND_ASSIGN(gpu_, std::move(opened));
  ASSERT_OK_AND_ASSIGN(stream_, gpu_->MakeStream());
}

Workbench GpuTest::Bench(bool exact) {
  return {*gpu_, stream_, exact, [this, blocks = std::vector<Arena>()](int64_t bytes) mutable {
            return blocks.emplace_back(gpu_->Allocate(bytes).value());
          }};
}

std::vector<float> GpuTest::Product(const Matrix& matrix, bool exact, std::span<const float> x) {
  Workbench bench = Bench(exact);
  return bench.Run(bench.Multiply(bench.Put(matrix), x)).value();
}

std::vector<float> GpuTest::Decode(const Matrix& matrix) {
  std::vector<int64_t> rows(matrix.shape.rows);
  std::iota(rows.begin(), rows.end(), 0);
  Workbench bench = Bench(true);
  return bench.Run(bench.Rows(bench.Put(matrix), rows)).value();
}

}  // namespace tierline
