// Every codec's GPU kernels against its scalar definition.
#include <cmath>

#include "kernels/mach2_experts/codec.h"
#include "kernels/mach2_spine/codec.h"
#include "tests/gpu/rig.h"
#include "tests/kernels/every_codec.h"

namespace tierline {
namespace {

class GpuKernelsTest : public GpuTest, public EveryCodec {
 protected:
  void ExpectProducts(const Matrix& matrix, std::initializer_list<int64_t> batches) {
    for (const int64_t tokens : batches) {
      const auto x = RandomFloats(tokens * matrix.shape.cols, random_);
      const auto expected = Multiply(matrix, kDefinition, x);
      EXPECT_LT(RelativeError(Product(matrix, true, x), expected), 5e-6) << tokens;
      EXPECT_LT(RelativeError(Product(matrix, false, x), expected), 1.5e-2) << tokens;
    }
  }
};

TEST_F(GpuKernelsTest, EveryCodecThatSaysSoHasKernels) {
  for (const Codec* codec : AllCodecs())
    EXPECT_EQ(gpu_->kernels().codecs.contains(codec), codec->on_gpu) << codec->name;
}

TEST_F(GpuKernelsTest, MatchTheDefinition) {
  ForEachMatrix([&](const Matrix& matrix) {
    ExpectProducts(matrix, {1, 7, gpu::kTileItems + 3});
    EXPECT_TRUE(SameBits(Decode(matrix), DecodeAll(matrix)));
  });
}

TEST_F(GpuKernelsTest, TakeLongRowsAndSeveralStrips) {
  for (const auto& [codec, kernels] : gpu_->kernels().codecs) {
    SCOPED_TRACE(codec->name);
    const RandomTables tables(*codec, random_);
    for (const Shape& shape : {Shape{16, 10240, codec->max_rate}, Shape{320, 256, codec->min_rate}})
      ExpectProducts(Subject(*codec, shape, tables, random_).matrix, {1, 17});
  }
}

TEST_F(GpuKernelsTest, RotateTheLongestVectors) {
  const RandomTables tables(kMach2Spine, random_);
  for (const Shape& shape : {Shape{gpu::kMostRotatedFloats, 16}, Shape{16, 12288}})
    ExpectProducts(Subject(kMach2Spine, shape, tables, random_).matrix, {1});
}

TEST_F(GpuKernelsTest, MeetTheToleranceOnHeavyTailsAndOutlierChannels) {
  ForEachMatrix([&](const Matrix& matrix) {
    auto x = RandomFloats(4 * matrix.shape.cols, random_);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] *= std::exp(1.5F * random_.Bell()) * (i % matrix.shape.cols % 61 == 5 ? 30.0F : 1);
    EXPECT_LT(RelativeError(Product(matrix, false, x), Multiply(matrix, kDefinition, x)), 1.5e-2);
  });
}

TEST_F(GpuKernelsTest, BitsDependOnlyOnWhetherACallIsABatch) {
  ForEachMatrix([&](const Matrix& matrix) {
    const auto x = RandomFloats(70 * matrix.shape.cols, random_);
    const auto last_of = [&](int64_t tokens) {
      const auto y = Product(matrix, false, std::span(x).last(tokens * matrix.shape.cols));
      return std::vector(y.end() - matrix.shape.rows, y.end());
    };
    EXPECT_TRUE(SameBits(last_of(1), last_of(6)));
    EXPECT_TRUE(SameBits(last_of(kMostRowKernelTokens + 1), last_of(70)));
  });
}

TEST_F(GpuKernelsTest, ZeroStaysZeroAndNanIsNotHidden) {
  ForEachMatrix([&](const Matrix& matrix) {
    std::vector<float> x(matrix.shape.cols);
    EXPECT_THAT(Product(matrix, false, x), testing::Each(0));
    x[21] = NAN;
    EXPECT_THAT(Product(matrix, false, x), testing::Each(testing::IsNan()));
  });
}

// Codecs, hidden sizes that take several pieces or end within a group, and fused gate and up.
TEST_F(GpuKernelsTest, ExpertsMatchTheDefinition) {
  constexpr int64_t kWidth = 128;
  constexpr int kTokens = 37;
  for (const auto& [name, hidden, fused] : {std::tuple("mach2-experts", 80, false),
                                            {"mach2-experts", 48, true},
                                            {"TQK6", 2304, false},
                                            {"BF16", 27, true}}) {
    SCOPED_TRACE(name);
    const Codec& codec = *FindCodec(name);
    const RandomTables tables(codec, random_);
    std::list<Subject> subjects;
    const auto make = [&](int64_t rows, int64_t cols) {
      const int rate = codec.min_rate + random_.Below(codec.max_rate - codec.min_rate + 1);
      return subjects.emplace_back(codec, Shape{rows, cols, rate}, tables, random_).matrix;
    };
    Workbench bench = Bench(false);
    std::array<ExpertMatrices, 2> experts;
    std::array<ExpertMatrices, 2> copies;
    for (size_t i = 0; i < experts.size(); ++i) {
      experts[i] = {make((fused ? 2 : 1) * hidden, kWidth), fused ? Matrix() : make(hidden, kWidth),
                    make(kWidth, hidden)};
      copies[i] = {bench.Put(experts[i][0]), fused ? Matrix() : bench.Put(experts[i][1]),
                   bench.Put(experts[i][2])};
    }
    // Expert 0 gets more than one tile.
    const auto x = RandomFloats(kTokens * kWidth, random_);
    std::vector<int32_t> ids(2 * kTokens);
    ids[3] = ids[40] = 1;
    std::vector<float> expected;
    for (size_t slot = 0; slot < ids.size(); ++slot) {
      std::ranges::copy(RunExpert(experts[ids[slot]], kDefinition,
                                  std::span(x).subspan(slot / 2 * kWidth, kWidth)),
                        std::back_inserter(expected));
    }
    for (const bool batch : {false, true})
      EXPECT_LT(RelativeError(*bench.Run(bench.Experts(copies, x, ids, {}, batch)), expected),
                3e-2);
  }
}

}  // namespace
}  // namespace tierline
