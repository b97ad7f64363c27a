#include "kernels/vector_ops.h"

#include <bit>
#include <cmath>

#include "tests/support/checks.h"

namespace tierline {
namespace {

using VectorOpsTest = IsaTest;

const uint8_t* BytesOf(const std::vector<float>& values) {
  return reinterpret_cast<const uint8_t*>(values.data());
}

std::string SignRow(Hadamard family, int radix, int row) {
  std::string signs;
  for (int j = 0; j < radix; ++j) signs += HadamardSign(family, radix, row, j) > 0 ? '+' : '-';
  return signs;
}

TEST(HadamardTest, SignMatricesAreThoseOfTheFormat) {
  EXPECT_EQ(SignRow(Hadamard::kSymmetric, 20, 1), "--+-+-+-+-+-+-+-+-+-");
  EXPECT_EQ(SignRow(Hadamard::kSymmetric, 20, 10), "++--++--+++-++--++--");
  EXPECT_EQ(SignRow(Hadamard::kSymmetric, 12, 7), "+--++---+--+");
  EXPECT_EQ(SignRow(Hadamard::kSkew, 20, 0), "+-------------------");
  EXPECT_EQ(SignRow(Hadamard::kSkew, 20, 13), "+-+-+-++++--++-++---");
  EXPECT_EQ(SignRow(Hadamard::kSkew, 12, 3), "+-++-+---+++");
  EXPECT_EQ(HadamardRadix(2560), 20);
  EXPECT_EQ(HadamardRadix(6144), 12);
  EXPECT_EQ(HadamardRadix(112), 0);
}

TEST_P(VectorOpsTest, RotationIsTheKroneckerProduct) {
  Random random(1);
  for (const Hadamard family : {Hadamard::kSymmetric, Hadamard::kSkew, Hadamard::kSkewTransposed}) {
    for (const int size : {16, 48, 80, 160, 256, 384, 512, 640, 1536}) {
      const int radix = HadamardRadix(size);
      const int run = size / radix;
      const auto x = RandomFloats(size, random);
      const auto scales = RandomFloats(size, random);
      std::vector<float> scaled_first(size);
      std::vector<float> scaled_last(size);
      for (int i = 0; i < size; i += 7) {
        for (int j = 0; j < size; ++j) {
          const int sylvester = 1 - std::popcount(static_cast<unsigned>(i % run & j % run)) % 2 * 2;
          const auto entry = static_cast<float>(HadamardSign(family, radix, i / run, j / run) *
                                                sylvester / std::sqrt(size));
          scaled_first[i] += entry * x[j] * scales[j];
          scaled_last[i] += entry * x[j] * scales[i];
        }
      }
      for (const Side side : {Side::kInput, Side::kOutput}) {
        std::vector<float> got(size);
        VectorOpsFor(GetParam())
            .rotate({family, false, size, BytesOf(scales)}, side, x.data(), size, got.data());
        for (int i = 0; i < size; ++i) got[i] *= i % 7 == 0 ? 1 : 0;
        EXPECT_LT(RelativeError(got, side == Side::kInput ? scaled_first : scaled_last), 3e-6)
            << size;
      }
    }
  }
}

TEST_P(VectorOpsTest, BlockRotationHasTheBitsOfTheDefinition) {
  const std::vector<float> signs = {1, -1, 1, 1};
  std::vector<float> example = {1, 2, 3, 4};
  VectorOpsFor(GetParam())
      .rotate({Hadamard::kSymmetric, false, 4, BytesOf(signs)}, Side::kInput, example.data(), 4,
              example.data());
  EXPECT_THAT(example, testing::ElementsAre(3, 1, -4, 2));

  Random random(2);
  const auto scales = RandomFloats(384, random);
  const Rotation rotation{Hadamard::kSymmetric, false, 128, BytesOf(scales)};
  auto got = RandomFloats(384, random);
  std::vector<float> expected(384);
  RotateScalar(rotation, Side::kInput, got.data(), 384, expected.data());
  VectorOpsFor(GetParam()).rotate(rotation, Side::kInput, got.data(), 384, got.data());
  EXPECT_TRUE(SameBits(got, expected));
}

TEST_P(VectorOpsTest, SwiGluIsAccurateAtEveryMagnitude) {
  const std::vector<float> inputs = {-1e30F, -1e4F, -200, -90, -20, -3, -1,  -1e-3F, 0,    1e-20F,
                                     0.5F,   1,     2,    7,   30,  90, 200, 1e4F,   1e30F};
  std::vector<float> gate = inputs;
  const std::vector<float> up(gate.size(), 2);
  VectorOpsFor(GetParam()).swiglu(gate.data(), up.data(), std::ssize(gate));
  for (size_t i = 0; i < gate.size(); ++i) {
    const double expected = 2.0 * inputs[i] / (1 + std::exp(-double{inputs[i]}));
    EXPECT_NEAR(gate[i], expected, 1e-6 * std::abs(expected) + 1e-30) << inputs[i];
  }
}

TEST_P(VectorOpsTest, AddScaledCoversTheTail) {
  const std::vector<float> values(19, 3);
  std::vector<float> sum(20, 1);
  VectorOpsFor(GetParam()).add_scaled(values.data(), 0.5F, 19, sum.data());
  EXPECT_EQ(std::ranges::count(sum, 2.5F), 19);
  EXPECT_EQ(sum.back(), 1);
}

INSTANTIATE_PER_ISA(VectorOpsTest);

}  // namespace
}  // namespace tierline
