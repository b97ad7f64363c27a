// Every codec's kernels against its scalar definition.
#include <cmath>

#include "kernels/mach2_spine/codec.h"
#include "tests/kernels/every_codec.h"

namespace tierline {
namespace {

class ProductTest : public IsaTest, public EveryCodec {};

TEST_P(ProductTest, MatchesTheDefinition) {
  ForEachMatrix([&](const Matrix& matrix) {
    const auto x = RandomFloats(3 * matrix.shape.cols, random_);
    const auto expected = Multiply(matrix, kDefinition, x);
    EXPECT_LT(RelativeError(Multiply(matrix, {GetParam(), true}, x), expected), 1e-6);
    EXPECT_LT(RelativeError(Multiply(matrix, {GetParam(), false}, x), expected), 1.3e-2);
  });
}

TEST_P(ProductTest, MeetsTheToleranceOnHeavyTailsAndOutlierChannels) {
  ForEachMatrix([&](const Matrix& matrix) {
    for (const float outlier : {1.0F, 30.0F, 1000.0F}) {
      auto x = RandomFloats(4 * matrix.shape.cols, random_);
      for (size_t i = 0; i < x.size(); ++i) {
        x[i] *= std::exp(1.5F * random_.Bell()) * (i % matrix.shape.cols % 61 == 5 ? outlier : 1);
      }
      EXPECT_LT(RelativeError(Multiply(matrix, {GetParam()}, x), Multiply(matrix, kDefinition, x)),
                1.5e-2)
          << outlier;
    }
  });
}

TEST_P(ProductTest, BitsDependOnNeitherBatchNorBand) {
  ForEachMatrix([&](const Matrix& matrix) {
    const auto [rows, cols, rate] = matrix.shape;
    const auto x = RandomFloats((kMaxKernelTokens + 3) * cols, random_);
    const auto together = Multiply(matrix, {GetParam()}, x);
    for (const int64_t tokens : {1, 2, 7}) {
      const auto apart = Multiply(matrix, {GetParam()}, std::span(x).last(tokens * cols),
                                  matrix.codec->row_step == 1 ? 5 : 16);
      EXPECT_TRUE(SameBits(apart, std::span(together).last(tokens * rows))) << tokens;
    }
  });
}

TEST_P(ProductTest, UnpackedFormGivesTheSameBits) {
  int checked = 0;
  ForEachMatrix([&](const Matrix& matrix) {
    const CpuKernel* kernel = ChooseKernel(matrix, {GetParam()});
    if (kernel == nullptr || kernel->unpack == nullptr) return;
    const FencedBytes codes(kernel->unpacked_bytes(matrix.shape));
    kernel->unpack(matrix, 0, 16, codes.data());
    kernel->unpack(matrix, 16, matrix.shape.rows,
                   codes.data() + kernel->unpacked_bytes({16, matrix.shape.cols}));
    Matrix unpacked = matrix;
    unpacked.parts[0] = codes.data();
    unpacked.unpacked = true;
    for (const int tokens : {1, 5}) {
      const auto x = RandomFloats(tokens * matrix.shape.cols, random_);
      EXPECT_TRUE(SameBits(Multiply(unpacked, {GetParam()}, x), Multiply(matrix, {GetParam()}, x)));
    }
    ++checked;
  });
  EXPECT_EQ(checked >= 13, GetParam() != Isa::kScalar);
}

TEST_P(ProductTest, ZeroStaysZeroAndNanIsNotHidden) {
  ForEachMatrix([&](const Matrix& matrix) {
    std::vector<float> x(matrix.shape.cols);
    EXPECT_THAT(Multiply(matrix, {GetParam()}, x), testing::Each(0));
    x[21] = NAN;
    EXPECT_THAT(Multiply(matrix, {GetParam()}, x), testing::Each(testing::IsNan()));
  });
}

// The largest codes times the largest activations must not saturate a 16-bit sum.
TEST_P(ProductTest, ExtremeValuesDoNotOverflow) {
  for (const Codec* codec : AllCodecs()) {
    if (codec->kernel == nullptr || codec->block_cols == 1 || codec->tables != nullptr) continue;
    for (const int byte : {0x7F, 0x80, 0xFF}) {
      const Subject subject(*codec, {8, 256}, RandomTables(*codec, random_), random_);
      const std::span codes(subject.parts.front().data(), codec->PartBytes(0, {8, 256}));
      std::ranges::fill(codes, byte);
      codec->settle(0, 1, codes);
      const std::vector<float> x(256, 1);
      EXPECT_LT(RelativeError(Multiply(subject.matrix, {GetParam()}, x),
                              Multiply(subject.matrix, kDefinition, x)),
                codec->name.starts_with("TQ") ? 0.2 : 1e-4)
          << codec->name << " " << byte;
    }
  }
}

// Negating -32 gives the one code that needs a seventh bit.
TEST_P(ProductTest, SpineReachesBothEndsOfItsLattice) {
  RandomTables tables(kMach2Spine, random_);
  for (int i = 0; i < 1024; ++i)
    StoreAs(FloatToHalf(0.0867F * (i % 3 == 0 ? 31.0F : -32.0F)), tables.tensor(0).data(), i);
  ASSERT_EQ(tables.Build(), "");
  ASSERT_TRUE(static_cast<const SpineTables*>(tables.get())->on_lattice);
  Subject subject(kMach2Spine, {32, 64}, tables, random_);
  const auto x = RandomFloats(64, random_);
  const auto packed = Multiply(subject.matrix, {GetParam()}, x);
  EXPECT_LT(RelativeError(packed, Multiply(subject.matrix, kDefinition, x)), 1e-2);

  const CpuKernel* kernel = ChooseKernel(subject.matrix, {GetParam()});
  if (kernel == nullptr || kernel->unpack == nullptr) return;
  const FencedBytes codes(kernel->unpacked_bytes(subject.matrix.shape));
  kernel->unpack(subject.matrix, 0, 32, codes.data());
  subject.matrix.parts[0] = codes.data();
  subject.matrix.unpacked = true;
  EXPECT_TRUE(SameBits(Multiply(subject.matrix, {GetParam()}, x), packed));
}

INSTANTIATE_PER_ISA(ProductTest);

}  // namespace
}  // namespace tierline
