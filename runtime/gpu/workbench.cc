#include "runtime/gpu/workbench.h"

namespace tierline {
namespace {

// The smallest power of two that is enough.
int64_t ScratchBytes(absl::FunctionRef<bool(int64_t bytes)> is_enough) {
  int64_t bytes = 4096;
  while (!is_enough(bytes)) bytes *= 2;
  return bytes;
}

}  // namespace

std::vector<Matrix> Workbench::Put(const Matrix& matrix, int64_t copies) {
  std::vector<Matrix> placed(copies, matrix);
  for (int part = 0; part < matrix.codec->part_count(); ++part) {
    const int64_t bytes = matrix.codec->PartBytes(part, matrix.shape);
    const int64_t stride = RoundUp(bytes, gpu::kAlignment);
    uint8_t* first = allocate_(copies * stride).data();
    for (int64_t copy = 0; copy < copies; ++copy) {
      gpu_.Copy(stream_, first + copy * stride, copy == 0 ? matrix.parts[part] : first, bytes);
      placed[copy].parts[part] = first + copy * stride;
    }
  }
  launcher_.AddTables(matrix, [&](int64_t bytes) { return allocate_(bytes).data(); });
  return placed;
}

absl::StatusOr<std::vector<float>> Workbench::Get(const float* values, int64_t count) {
  std::vector<float> copy(count);
  gpu_.Copy(stream_, copy.data(), values, 4 * count);
  TIERLINE_TRY(gpu_.Finish(stream_));
  return copy;
}

absl::StatusOr<std::vector<float>> Workbench::Run(const Job& job) {
  job.queue();
  return Get(job.y, job.floats);
}

Workbench::Job Workbench::Multiply(const Matrix& matrix, std::span<const float> x) {
  const int64_t cols = matrix.shape.cols;
  const int64_t tokens = std::ssize(x) / cols;
  const int64_t rows = matrix.shape.rows;
  const GpuTarget target{matrix, Floats(tokens * rows), rows, true};
  const Arena scratch = allocate_(ScratchBytes(
      [&](int64_t bytes) { return launcher_.TokensThatFit({&target, 1}, bytes) >= tokens; }));
  const auto queue = [=, this, inputs = Put(x)] {
    launcher_.Multiply({&target, 1}, inputs, tokens, cols, tokens > kMostRowKernelTokens,
                       Scratch(scratch));
  };
  return {queue, target.y, tokens * rows};
}

Workbench::Job Workbench::Rows(const Matrix& matrix, std::span<const int64_t> rows) {
  const int64_t count = std::ssize(rows);
  float* y = Floats(count * matrix.shape.cols);
  const auto queue = [=, this, ids = Put(rows), alarms = Alarms()] {
    launcher_.Gather(matrix, ids, count, y, alarms);
  };
  return {queue, y, count * matrix.shape.cols};
}

Workbench::Job Workbench::Experts(std::span<const ExpertMatrices> experts, std::span<const float> x,
                                  std::span<const int32_t> ids, std::span<const float> weights,
                                  bool batch) {
  constexpr uint32_t kStamp = 1;
  std::vector<gpu::ExpertEntry> directory;
  for (const ExpertMatrices& expert : experts)
    directory.push_back(launcher_.EntryOf(expert, kStamp));
  const ExpertMatrices shapes = experts[0];
  const int64_t width = shapes[gpu::kDown].shape.rows;
  const int64_t tokens = std::ssize(x) / width;
  const int64_t floats = width * (weights.empty() ? std::ssize(ids) : tokens);
  const GpuExpertsCall call{Put(x),
                            Put(ids),
                            weights.empty() ? nullptr : Put(weights),
                            Floats(floats),
                            tokens,
                            static_cast<int>(std::ssize(ids) / tokens),
                            batch,
                            Put<gpu::ExpertEntry>(directory),
                            static_cast<int>(experts.size())};
  const Arena scratch = allocate_(ScratchBytes([&](int64_t bytes) {
    return launcher_.TokensThatFit(shapes, call.experts, call.top_k, 0, bytes) >= tokens;
  }));
  const auto queue = [=, this, alarms = Alarms()] {
    Launcher::ExpertWork work = launcher_.StartExperts(shapes, call, Scratch(scratch));
    launcher_.RunPass(work, kStamp);
    launcher_.SumExperts(work, alarms, false, nullptr);
  };
  return {queue, call.y, floats};
}

}  // namespace tierline
