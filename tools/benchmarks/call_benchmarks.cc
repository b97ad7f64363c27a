// Whole calls through the C API on a resident model: their fixed cost, and what threads buy.
#include <benchmark/benchmark.h>

#include <numeric>

#include "tierline/tierline.hpp"
#include "tools/benchmarks/model_file.h"

namespace tierline {
namespace {

constexpr int kWidth = 2560;
constexpr int kExperts = 400;
constexpr int kSpines = 24;

api::Model OpenModel(int64_t threads) {
  static const ModelFile kFile("call-benchmarks.gguf", [] {
    Blueprint blueprint;
    blueprint.weights = {{"tiny.weight", FindCodec("Q8_0"), {32, 16}},
                         {"small.weight", FindCodec("Q8_0"), {256, 1024}}};
    for (int i = 0; i < kSpines; ++i) {
      blueprint.weights.push_back(
          {absl::StrFormat("spine%d.weight", i), FindCodec("mach2-spine"), {kWidth, 10240}});
    }
    for (const std::string role : {"gate", "up", "down"}) {
      const int64_t cols = role == "down" ? 640 : kWidth;
      blueprint.weights.push_back({"blk.0.ffn_" + role + "_exps.weight",
                                   FindCodec("mach2-experts"),
                                   {cols, kWidth + 640 - cols, kExperts},
                                   std::vector(kExperts, 6)});
    }
    return blueprint;
  }());
  api::Model model;
  const api::Error error = api::Open(kFile.path, {{"threads", std::to_string(threads)}}, model);
  return error ? nullptr : std::move(model);
}

// Cycles through `count` weights, from the one called `name`.
void Matmul(benchmark::State& state, const char* name, int count) {
  const api::Model model = OpenModel(state.range(0));
  if (model == nullptr) return state.SkipWithError("cannot write and open the model");
  const int32_t first = tierline_find_weight(model.get(), name);
  const tierline_weight_info& info = *tierline_describe_weight(model.get(), first);
  const std::vector<float> x(info.cols, 1);
  std::vector<float> y(info.rows);
  int turn = 0;
  for ([[maybe_unused]] auto _ : state) {
    const tierline_product product{first + turn++ % count, info.rows, y.data()};
    if (api::Error(tierline_matmul(model.get(), &product, 1, x.data(), 1, info.cols)))
      state.SkipWithError("the call failed");
  }
  state.SetItemsProcessed(state.iterations() * info.rows * info.cols);
}
BENCHMARK_CAPTURE(Matmul, fixed_cost, "tiny.weight", 1)->ArgName("threads")->Arg(2)->UseRealTime();
BENCHMARK_CAPTURE(Matmul, smallest_shared, "small.weight", 1)
    ->ArgName("threads")
    ->Arg(1)
    ->Arg(2)
    ->UseRealTime();
BENCHMARK_CAPTURE(Matmul, spine, "spine0.weight", kSpines)
    ->ArgName("threads")
    ->Arg(1)
    ->Arg(2)
    ->UseRealTime();

void Experts(benchmark::State& state) {
  constexpr int kTopK = 10;
  const api::Model model = OpenModel(state.range(0));
  if (model == nullptr) return state.SkipWithError("cannot write and open the model");
  const std::vector<float> x(kWidth, 1);
  std::vector<float> y(kWidth);
  std::array<int32_t, kTopK> experts{};
  for ([[maybe_unused]] auto _ : state) {
    std::iota(experts.begin(), experts.end(), (experts[0] + kTopK) % kExperts);
    if (api::Error(tierline_experts(model.get(), 0, x.data(), 1, kWidth, experts.data(), x.data(),
                                    kTopK, y.data()))) {
      state.SkipWithError("the call failed");
    }
  }
  state.SetItemsProcessed(state.iterations() * kTopK * 3 * 640 * kWidth);
}
BENCHMARK(Experts)->ArgName("threads")->Arg(1)->Arg(2)->UseRealTime();

}  // namespace
}  // namespace tierline
