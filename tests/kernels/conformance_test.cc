// The outputs of the formats' reference code, on every instruction set.
#include "tests/support/conformance.h"

#include "kernels/vector_ops.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

class ConformanceTest : public IsaTest, public Processor {
 public:
  std::vector<float> Product(const Matrix& matrix, bool exact, std::span<const float> x) override {
    return Multiply(matrix, {GetParam(), exact}, x);
  }
  std::vector<float> Decode(const Matrix& matrix) override { return DecodeAll(matrix); }
  std::vector<float> Rotate(const Rotation& rotation, Side side, std::vector<float> x) override {
    VectorOpsFor(GetParam()).rotate(rotation, side, x.data(), std::ssize(x), x.data());
    return x;
  }
  std::vector<float> Expert(const std::array<Matrix, 3>& matrices, bool exact,
                            std::span<const float> x) override {
    return RunExpert(matrices, {GetParam(), exact}, x);
  }
};

TEST_P(ConformanceTest, Mach2) { CheckMach2Files(*this); }
TEST_P(ConformanceTest, Mach2HashIsRecoveredWithoutItsKey) { CheckMach2WithoutHashKey(*this); }
TEST_P(ConformanceTest, Gyro) { CheckGyroFile(*this); }

INSTANTIATE_PER_ISA(ConformanceTest);

}  // namespace
}  // namespace tierline
