#include "tools/benchmarks/gpu_case.h"

#include <algorithm>

#include "io/sizes.h"
#include "io/stopwatch.h"
#include "runtime/gpu/workbench.h"

namespace tierline {
namespace {

// Ten times the second-level cache, which grows with the multiprocessors.
int64_t PoolBytes(const Gpu& gpu) { return 4 * kMiB * gpu.facts().multiprocessors; }

// The median of five replays of a graph, after one that is not timed.
absl::StatusOr<double> Seconds(Gpu& gpu, Stream stream, absl::FunctionRef<void()> queue) {
  TIERLINE_ASSIGN(const Graph graph,
                  gpu.Capture(stream, [&] { return queue(), absl::OkStatus(); }));
  std::array<double, 6> seconds{};
  for (double& each : seconds) {
    const Stopwatch watch;
    gpu.Replay(stream, graph);
    TIERLINE_TRY(gpu.Finish(stream));
    each = watch.seconds();
  }
  std::sort(seconds.begin() + 1, seconds.end());
  return seconds[3];
}

class GpuRun {
 public:
  GpuRun(Gpu& gpu, Stream stream, const KernelCase& subject, bool exact)
      : subject_(subject),
        tables_(TablesFor(subject, random_)),
        signs_(std::max(subject.shape.rows, subject.shape.cols), -1),
        bench_(gpu, stream, exact, [this, &gpu](int64_t bytes) {
          auto block = gpu.Allocate(bytes);
          if (!block.ok()) throw std::runtime_error(std::string(block.status().message()));
          return blocks_.emplace_back(*std::move(block));
        }) {}

  Workbench::Job Experts(int64_t count, int tokens) {
    const auto [hidden, width, rate] = subject_.shape;
    std::vector<ExpertMatrices> experts(count);
    for (const gpu::Role role : {gpu::kGate, gpu::kUp, gpu::kDown}) {
      const auto copies =
          Copies(role == gpu::kDown ? Shape{width, hidden, rate} : subject_.shape, count);
      for (int64_t expert = 0; expert < count; ++expert) experts[expert][role] = copies[expert];
    }
    std::vector<int32_t> ids(tokens * count);
    for (size_t slot = 0; slot < ids.size(); ++slot) ids[slot] = static_cast<int32_t>(slot % count);
    return bench_.Experts(experts, Inputs(tokens * width), ids, {}, tokens > kMostRowKernelTokens);
  }

  std::vector<Workbench::Job> Products(const Shape& shape, int64_t count, int tokens) {
    const std::vector<float> x = Inputs(tokens * shape.cols);
    std::vector<Workbench::Job> jobs;
    for (const Matrix& copy : Copies(shape, count)) jobs.push_back(bench_.Multiply(copy, x));
    return jobs;
  }

 private:
  std::vector<Matrix> Copies(const Shape& shape, int64_t count) {
    std::vector<uint8_t> bytes(MatrixBytes(*subject_.codec, shape));
    Matrix matrix = MakeRandomMatrix(*subject_.codec, shape, tables_, random_, bytes.data());
    // Each length needs signs at an address of its own.
    matrix.input_rotation = UsualRotation(*subject_.codec, &signs_[signs_.size() - shape.cols]);
    return bench_.Put(matrix, count);
  }

  std::vector<float> Inputs(int64_t count) {
    std::vector<float> x(count);
    for (float& value : x) value = random_.Bell();
    return x;
  }

  const KernelCase& subject_;
  Random random_{1};
  RandomTables tables_;
  std::vector<float> signs_;
  std::vector<Arena> blocks_;
  Workbench bench_;
};

}  // namespace

absl::StatusOr<GpuRate> TimeOnGpu(Gpu& gpu, Stream stream, const KernelCase& subject, bool exact,
                                  int tokens) {
  constexpr int64_t kExpertsOfToken = 480;
  constexpr int64_t kVocabulary = 248320;
  GpuRun run(gpu, stream, subject, exact);
  Shape shape = subject.shape;
  const bool experts = IsExpertCodec(*subject.codec);
  if (subject.codec->name == "mach2-head")
    shape.rows = std::min(PoolBytes(gpu) / 2048, kVocabulary);
  const int64_t matrices_each = experts ? 3 : 1;
  const int64_t bytes = matrices_each * MatrixBytes(*subject.codec, shape);
  const int64_t count = std::clamp<int64_t>(
      std::min(2 * PoolBytes(gpu) / bytes, 8 * kExpertsOfToken / tokens), 1, kExpertsOfToken);
  const std::vector<Workbench::Job> jobs =
      experts ? std::vector{run.Experts(count, tokens)} : run.Products(shape, count, tokens);
  TIERLINE_ASSIGN(const double seconds, Seconds(gpu, stream, [&] {
                    for (const Workbench::Job& job : jobs) job.queue();
                  }));
  return GpuRate{absl::StrFormat("%d %s %d x %d", count, experts ? "experts of" : "of", shape.rows,
                                 shape.cols),
                 static_cast<double>(count * matrices_each * shape.rows * shape.cols) / seconds,
                 static_cast<double>(count * bytes) / seconds};
}

absl::StatusOr<double> TimeGpuCopy(Gpu& gpu, Stream stream) {
  const int64_t bytes = PoolBytes(gpu);
  TIERLINE_ASSIGN(const Arena pool, gpu.Allocate(2 * bytes));
  TIERLINE_ASSIGN(const double seconds, Seconds(gpu, stream, [&] {
                    gpu.Copy(stream, pool.data(), pool.data() + bytes, bytes);
                  }));
  return static_cast<double>(pool.size()) / seconds;
}

}  // namespace tierline
