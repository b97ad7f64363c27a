// Our kernels beside the yardstick: ggml's Q4_K dot product, from the library in TIERLINE_GGML_CPU.
#include <benchmark/benchmark.h>
#include <dlfcn.h>

#include <cstdlib>

#include "kernels/gyro_encoder/encoder.h"
#include "kernels/vector_ops.h"
#include "tools/benchmarks/kernel_case.h"

namespace tierline {
namespace {

const Arena& Pool() {
  static const Arena kPool = *RamDevice().Allocate(kKernelPoolBytes);
  return kPool;
}

void SetRates(benchmark::State& state, int64_t multiplications, int64_t bytes) {
  state.counters["MAC"] = {static_cast<double>(multiplications),
                           benchmark::Counter::kIsIterationInvariantRate};
  state.counters["bytes"] = {static_cast<double>(bytes),
                             benchmark::Counter::kIsIterationInvariantRate};
}

void Ram(benchmark::State& state) {
  Random(1).Fill({Pool().data(), kKernelPoolBytes});
  for ([[maybe_unused]] auto _ : state)
    benchmark::DoNotOptimize(VectorOpsFor(BestIsa()).checksum(Pool().data(), kKernelPoolBytes));
  SetRates(state, 0, kKernelPoolBytes);
}
BENCHMARK(Ram);

// Loaded by name, so that this builds without ggml's headers.
void GgmlQ4K(benchmark::State& state) {
  using Dot = void (*)(int, float*, size_t, const void*, size_t, const void*, size_t, int);
  using Quantise = void (*)(const float*, void*, int64_t);
  const char* path = std::getenv("TIERLINE_GGML_CPU");  // NOLINT(concurrency-mt-unsafe)
  void* library = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
  if (library == nullptr)
    return state.SkipWithError(
        "TIERLINE_GGML_CPU does not name a libggml-cpu; use 'make benchmarks'");
  reinterpret_cast<void (*)()>(dlsym(library, "ggml_cpu_init"))();
  const auto dot = reinterpret_cast<Dot>(dlsym(library, "ggml_vec_dot_q4_K_q8_K"));
  const auto quantise = reinterpret_cast<Quantise>(dlsym(library, "quantize_row_q8_K"));

  constexpr int64_t kRows = 10240;
  constexpr int kCols = 2560;
  constexpr int64_t kBlockBytes = 144;
  constexpr int64_t kRowBytes = kCols / 256 * kBlockBytes;
  const std::span pool(Pool().data(), kKernelPoolBytes / (kRows * kRowBytes) * kRows * kRowBytes);
  Random random(1);
  random.Fill(pool);
  for (const int scale_offset : {0, 2})
    Settle(pool.subspan(scale_offset), {Number::kHalf, kBlockBytes, 1e-3F});
  std::vector<float> x(kCols);
  for (float& value : x) value = random.Bell();
  std::vector<float> input(kCols);
  std::vector<float> y(kRows);
  size_t offset = 0;
  for ([[maybe_unused]] auto _ : state) {
    quantise(x.data(), input.data(), kCols);
    for (float& out : y)
      dot(kCols, &out, 0, &pool[std::exchange(offset, offset + kRowBytes)], 0, input.data(), 0, 1);
    offset %= pool.size();
  }
  SetRates(state, kRows * kCols, kRows * kRowBytes);
}
BENCHMARK(GgmlQ4K);

void EncodeBlocks(benchmark::State& state, const Codec* type, Isa isa) {
  constexpr int64_t kBlocks = 64;
  Random random(1);
  std::vector<float> values(128 * kBlocks);
  for (float& value : values) value = random.Bell();
  std::vector<uint8_t> blocks(kBlocks * type->block_bytes);
  const auto encoder = std::make_unique<GyroEncoder>(*type, isa);
  while (state.KeepRunningBatch(kBlocks))
    benchmark::DoNotOptimize(encoder->Encode(values.data(), std::ssize(values), blocks.data()));
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const KernelCase& subject : KernelCases(BestIsa(), false)) {
    const auto run = [subject](benchmark::State& state) {
      KernelRun kernel(subject, {BestIsa()}, Pool());
      const auto tokens = static_cast<int>(state.range(0));
      for ([[maybe_unused]] auto _ : state) kernel.Step(tokens);
      SetRates(state, kernel.weights() * tokens, kernel.bytes());
    };
    // NOLINTNEXTLINE(readability-redundant-string-cstr): older versions take no string.
    benchmark::RegisterBenchmark(subject.name.c_str(), run)
        ->Arg(1)
        ->Arg(4)
        ->Arg(8)
        ->Arg(64)
        ->MinTime(0.2);
  }
  for (const Codec* type : AllCodecs()) {
    for (const Isa isa : kAllIsas) {
      if (!IsGyro(*type) || isa == Isa::kScalar || !CpuSupports(isa)) continue;
      const std::string name = absl::StrFormat("Encode/%s/%s", type->name, IsaName(isa));
      // NOLINTNEXTLINE(readability-redundant-string-cstr): likewise.
      benchmark::RegisterBenchmark(name.c_str(), EncodeBlocks, type, isa)->MinTime(0.2);
    }
  }
  return true;
}();

}  // namespace
}  // namespace tierline
