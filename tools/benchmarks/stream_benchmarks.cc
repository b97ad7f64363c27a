// Table rows and parked KV from the drive, and the eviction policy's own time.
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "io/stopwatch.h"
#include "kernels/random.h"
#include "placement/routing.h"
#include "placement/trace_sim.h"
#include "tierline/tierline.hpp"
#include "tools/benchmarks/model_file.h"

namespace tierline {
namespace {

constexpr int64_t kTableRows = 13'000'000;
constexpr int64_t kRowBytes = 320;
constexpr int64_t kRowsOfToken = 16;

const std::string& TablePath() {
  static const ModelFile kFile(
      "stream-benchmarks.gguf",
      {.weights = {{"ple_ngram_embd.weight", FindCodec("BF16"), {160, kTableRows}}}});
  return kFile.path;
}

std::vector<int64_t> RandomRows(int64_t count) {
  static Random random(1);
  std::vector<int64_t> rows(count);
  for (int64_t& row : rows) row = random.Below(kTableRows);
  return rows;
}

void ColdRows(benchmark::State& state) {
  api::Model model;
  if (api::Open(TablePath(), {{"ram", "3G"}, {"pin", "table=nvme"}}, model))
    return state.SkipWithError("cannot write and open the model");
  const int64_t count = kRowsOfToken * state.range(0);
  std::vector<float> y(count * 160);
  for ([[maybe_unused]] auto _ : state) {
    const std::vector<int64_t> rows = RandomRows(count);
    if (api::Error(tierline_rows(model.get(), 0, rows.data(), count, y.data())))
      state.SkipWithError("the call failed");
  }
  state.SetItemsProcessed(state.iterations() * count);
}
BENCHMARK(ColdRows)->ArgName("tokens")->Arg(1)->Arg(4096)->UseRealTime();

// The yardstick: what a host that maps its model does.
void ColdRowsByMmap(benchmark::State& state) {
  const int file = open(TablePath().c_str(), O_RDONLY | O_CLOEXEC);
  void* table = mmap(nullptr, kTableRows * kRowBytes, PROT_READ, MAP_SHARED, file, 0);
  if (table == MAP_FAILED) return state.SkipWithError("cannot write and map the model");
  madvise(table, kTableRows * kRowBytes, MADV_RANDOM);
  std::array<uint8_t, kRowBytes> copy{};
  for ([[maybe_unused]] auto _ : state) {
    for (const int64_t row : RandomRows(kRowsOfToken)) {
      std::memcpy(copy.data(), static_cast<uint8_t*>(table) + row * kRowBytes, kRowBytes);
      benchmark::DoNotOptimize(copy);
    }
  }
  state.SetItemsProcessed(state.iterations() * kRowsOfToken);
  munmap(table, kTableRows * kRowBytes);
  posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  close(file);
}
BENCHMARK(ColdRowsByMmap)->Iterations(500)->UseRealTime();

// 32,768 tokens of Qwen3.8-Flash-Next, each time into a model that was just opened.
void RestoreKv(benchmark::State& state) {
  constexpr int64_t kTokens = 32768;
  constexpr int64_t kStateBytes = 118'038'528;
  constexpr const char* kParked = "stream-benchmarks.kv";
  std::vector lanes(12, tierline_kv_lane{2048, 4, 1});
  lanes.resize(24, {256, 32, 4});
  const auto open_model = [&](api::Model& model) {
    return !api::Open(TablePath(), {{"ram", "2G"}, {"kv-ram", "1100M"}, {"pin", "table=nvme"}},
                      model) &&
           !api::Error(tierline_kv_define(model.get(), lanes.data(), 24, kStateBytes, 1));
  };
  {
    api::Model model;
    api::Sequence sequence;
    std::vector<uint8_t> bytes(kStateBytes);
    Random(1).Fill(bytes);
    bool ok = open_model(model) && !api::Make(sequence, tierline_sequence_create, model.get());
    for (int lane = 0; ok && lane < 24; ++lane)
      ok = !api::Error(tierline_kv_append(sequence.get(), lane, bytes.data(),
                                          kTokens / lanes[lane].tokens_per_row));
    ok = ok && !api::Error(tierline_kv_save_state(sequence.get(), kTokens, bytes.data()));
    const Stopwatch parking;
    if (!ok || api::Error(tierline_sequence_park(sequence.get(), kParked)))
      return state.SkipWithError("cannot park a sequence");
    state.counters["park_s"] = parking.seconds();
  }
  for ([[maybe_unused]] auto _ : state) {
    api::Model model;
    api::Sequence sequence;
    const bool opened = open_model(model);
    const Stopwatch watch;
    if (!opened || api::Make(sequence, tierline_sequence_restore, model.get(), kParked))
      state.SkipWithError("cannot restore the sequence");
    state.SetIterationTime(watch.seconds());
  }
  state.SetBytesProcessed(state.iterations() *
                          static_cast<int64_t>(std::filesystem::file_size(kParked)));
  std::filesystem::remove(kParked);
}
BENCHMARK(RestoreKv)->Iterations(5)->UseManualTime();

// An item is a token of 48 layers, with a quarter of the experts cached, the ledger included.
void Policy(benchmark::State& state, PolicyChoice policy) {
  const Trace trace = GenerateTrace(2000, 48, 512, 10);
  for ([[maybe_unused]] auto _ : state) {
    const TraceCounts counts = SimulateTrace(trace, 0.25, policy);
    state.counters["miss_rate"] =
        static_cast<double>(counts.misses) / static_cast<double>(counts.accesses);
  }
  state.SetItemsProcessed(state.iterations() * trace.tokens);
}
BENCHMARK_CAPTURE(Policy, default, PolicyChoice::kDefault);
BENCHMARK_CAPTURE(Policy, lru, PolicyChoice::kLru);

}  // namespace
}  // namespace tierline
