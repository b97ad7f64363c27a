// The outputs of the formats' reference code, from the row kernels and from the tile kernels.
#include "tests/support/conformance.h"

#include "tests/gpu/rig.h"

namespace tierline {
namespace {

class GpuConformanceTest : public GpuTest,
                           public Processor,
                           public testing::WithParamInterface<bool> {
 public:
  std::vector<float> Product(const Matrix& matrix, bool exact, std::span<const float> x) override {
    const auto [rows, cols, rate] = matrix.shape;
    std::vector<float> batch(x.begin(), x.end());
    if (GetParam()) batch.resize(x.size() + kMostRowKernelTokens * cols, 1);
    std::vector<float> y = GpuTest::Product(matrix, exact, batch);
    y.resize(x.size() / cols * rows);
    return y;
  }

  std::vector<float> Decode(const Matrix& matrix) override { return GpuTest::Decode(matrix); }

  std::vector<float> Rotate(const Rotation& rotation, Side side, std::vector<float> x) override {
    Workbench bench = Bench(true);
    const auto size = static_cast<int>(x.size());
    const auto groups = static_cast<int>(CeilDiv(size, gpu::kGroupCols));
    const gpu::Turn turn = TurnOf(rotation, size);
    const uint8_t* scales = bench.Put(std::span(rotation.scales, 4 * x.size()));
    auto* in = bench.Put<float>(x);
    auto* out = bench.Put<float>(std::vector<float>(groups * gpu::kGroupCols));
    const gpu::Operand operand{.placed = {.scales = {scales, scales}},
                               .rows = size,
                               .cols = size,
                               .input = turn,
                               .output = turn,
                               .floats = true,
                               .inputs = reinterpret_cast<uint8_t*>(out),
                               .outputs = in,
                               .y = out,
                               .y_floats = size};
    const gpu::VectorKernels& kernels = gpu_->kernels().vectors;
    gpu_->Launch(
        stream_,
        {(side == Side::kInput ? kernels.prepare : kernels.finish).function, 4 * turn.piece},
        {CeilDiv(size, turn.piece)},
        gpu::Products{.operands = {operand}, .items = 1, .x = in, .x_floats = size});
    const std::vector<float> got = bench.Get(out, groups * gpu::kGroupCols).value();
    for (int i = 0; i < size; ++i)
      x[i] = got[side == Side::kInput ? (i / 4 % 4 * groups + i / 16) * 4 + i % 4 : i];
    return x;
  }

  std::vector<float> Expert(const std::array<Matrix, 3>& matrices, bool exact,
                            std::span<const float> x) override {
    Workbench bench = Bench(exact);
    const ExpertMatrices copy = {bench.Put(matrices[0]), bench.Put(matrices[1]),
                                 bench.Put(matrices[2])};
    return bench.Run(bench.Experts({&copy, 1}, x, std::vector{0}, {}, GetParam())).value();
  }
};

TEST_P(GpuConformanceTest, Mach2) { CheckMach2Files(*this); }
TEST_P(GpuConformanceTest, Gyro) { CheckGyroFile(*this); }

INSTANTIATE_TEST_SUITE_P(, GpuConformanceTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "tiles" : "rows"; });

}  // namespace
}  // namespace tierline
