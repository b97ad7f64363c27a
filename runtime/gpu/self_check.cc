#include "runtime/gpu/self_check.h"

#include <list>

#include "io/stopwatch.h"
#include "kernels/random_matrices.h"
#include "kernels/vector_ops.h"
#include "kernels/whole_product.h"
#include "runtime/gpu/workbench.h"

namespace tierline {
namespace {

// Whole blocks of every codec, with transforms of all three radices.
constexpr int64_t kRows = 160;
constexpr int64_t kWidth = 768;
constexpr int64_t kHidden = 256;
constexpr int64_t kBatch = kMostRowKernelTokens + 1;

class Trial {
 public:
  explicit Trial(const SelfCheck& check)
      : check_(check),
        left_(check.room),
        bench(check.gpu, check.stream, check.arithmetic.exact, [this](int64_t bytes) {
          return check_.room.Slice(left_.Take<uint8_t>(bytes) - check_.room.data(), bytes);
        }) {}

  std::vector<float> Floats(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = random_.Bell();
    return values;
  }

  // Each has the next of its codec's rates.
  Matrix Make(Matrix like, int64_t rows, int64_t cols) {
    const Codec& codec = *like.codec;
    like.shape = {rows, cols, codec.min_rate + made_++ % (codec.max_rate - codec.min_rate + 1)};
    for (int part = 0; part < codec.part_count(); ++part) {
      like.parts[part] = bytes_.emplace_back(codec.PartBytes(part, like.shape)).data();
      FillRandomPart(codec, like.shape, part, random_, bytes_.back().data());
    }
    if (like.input_rotation.scales != nullptr) {
      like.input_rotation.block = std::min(like.input_rotation.block, kHidden);
      like.input_rotation.scales = bytes_.emplace_back(4 * cols).data();
      random_.Fill(bytes_.back());
      Settle(bytes_.back(), {Number::kFloat, 4, 1, true, 0});
    }
    return like;
  }

  absl::Status Compare(const Workbench::Job& job, std::span<const float> expected, double tolerance,
                       std::string_view what) {
    TIERLINE_ASSIGN(const std::vector<float> got, bench.Run(job));
    const double error = RelativeError(got, expected.first(got.size()));
    if (error <= (check_.arithmetic.exact ? std::min(tolerance, 1e-4) : tolerance))
      return absl::OkStatus();
    return Disagreement(check_.gpu, absl::StrFormat("%s (relative error %.2g)", what, error));
  }

 private:
  const SelfCheck& check_;
  Scratch left_;
  Random random_{1};
  std::list<std::vector<uint8_t>> bytes_;
  int made_ = 0;

 public:
  Workbench bench;
};

}  // namespace

absl::Status Disagreement(const Gpu& gpu, std::string_view what) {
  return absl::InternalError(absl::StrFormat(
      "GPU %d (%s) is refused, because it disagrees with the CPU on %s; set vram to 0 to run "
      "without it, and please report this",
      gpu.facts().ordinal, gpu.facts().name, what));
}

absl::Status SelfCheck::OfMatrix(const Matrix& like) const {
  Trial trial(*this);
  const Matrix matrix = trial.Make(like, kRows, kWidth);
  const Matrix copy = trial.bench.Put(matrix);
  const std::vector<float> x = trial.Floats(kBatch * kWidth);
  const std::vector<float> expected = Multiply(matrix, {arithmetic.isa, true}, x);
  for (const int64_t tokens : {int64_t{1}, int64_t{3}, kBatch}) {
    TIERLINE_TRY(trial.Compare(trial.bench.Multiply(copy, std::span(x).first(tokens * kWidth)),
                               expected, 3e-2,
                               absl::StrFormat("%s times %d tokens", like.codec->name, tokens)));
  }
  const std::array<int64_t, 1> row = {kRows - 3};
  std::vector<float> decoded(kWidth);
  matrix.codec->decode_row(matrix, row[0], decoded.data());
  return trial.Compare(trial.bench.Rows(copy, row), decoded, 0,
                       absl::StrFormat("a row of %s", like.codec->name));
}

absl::StatusOr<double> SelfCheck::OfExperts(const ExpertMatrices& like) const {
  Trial trial(*this);
  const bool fused = like[gpu::kUp].codec == nullptr;
  const VectorOps& ops = VectorOpsFor(arithmetic.isa);
  const std::vector<float> x = trial.Floats(2 * kWidth);
  const std::vector<int32_t> ids = {0, 1, 0, 1};
  const std::vector<float> weights = {0.7F, 0.3F, 0.4F, 0.6F};
  std::vector<float> expected(x.size());
  std::array<ExpertMatrices, 2> copies;
  for (size_t expert = 0; expert < copies.size(); ++expert) {
    const Matrix gate = trial.Make(like[gpu::kGate], (fused ? 2 : 1) * kHidden, kWidth);
    const Matrix up = fused ? Matrix() : trial.Make(like[gpu::kUp], kHidden, kWidth);
    const Matrix down = trial.Make(like[gpu::kDown], kWidth, kHidden);
    copies[expert] = {trial.bench.Put(gate), fused ? up : trial.bench.Put(up),
                      trial.bench.Put(down)};
    for (size_t token = 0; token < 2; ++token) {
      const auto input = std::span(x).subspan(token * kWidth, kWidth);
      ops.add_scaled(RunExpert({gate, up, down}, {arithmetic.isa, true}, input).data(),
                     weights[2 * token + expert], kWidth, &expected[token * kWidth]);
    }
  }
  const std::string what = absl::StrFormat("experts of %s", like[gpu::kDown].codec->name);
  TIERLINE_TRY(trial.Compare(trial.bench.Experts(copies, x, ids, weights, true), expected, 5e-2,
                             "a batch for " + what));
  const Workbench::Job pass = trial.bench.Experts(copies, x, ids, weights, false);
  TIERLINE_TRY(trial.Compare(pass, expected, 5e-2, what));
  const Stopwatch watch;
  pass.queue();
  TIERLINE_TRY(gpu.Finish(stream));
  return watch.seconds();
}

}  // namespace tierline
