#include <algorithm>

#include "io/sizes.h"
#include "kernels/vector_ops.h"
#include "runtime/options.h"
#include "tools/benchmarks/kernel_case.h"
#include "tools/command/api_status.h"
#include "tools/command/bench_gpu.h"
#include "tools/command/commands.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

// Steps a second: the median of five short runs.
double Rate(absl::FunctionRef<void()> step) {
  step();
  std::array<double, 5> rates{};
  for (double& rate : rates) {
    const Stopwatch watch;
    for (; watch.seconds() < 0.015; ++rate) step();
    rate /= watch.seconds();
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

double RamGigabytesPerSecond(Isa isa, const Arena& pool) {
  std::fill_n(pool.data(), pool.size(), 1);
  return Rate([&] { VectorOpsFor(isa).checksum(pool.data(), pool.size()); }) *
         static_cast<double>(pool.size()) * 1e-9;
}

Json TimeKernels(const BenchArguments& arguments, std::span<const KernelCase> cases,
                 Arithmetic arithmetic, const Arena& pool) {
  ProgressLine line("timing kernels");
  Json results = Json::array();
  for (const KernelCase& subject : cases) {
    KernelRun run(subject, arithmetic, pool);
    Json result = {{"name", subject.name},
                   {"rows", subject.shape.rows},
                   {"cols", subject.shape.cols},
                   {"shape", absl::StrFormat("%d x %d", subject.shape.rows, subject.shape.cols)}};
    for (const int tokens : arguments.tokens) {
      const double rate = Rate([&] { run.Step(tokens); }) * 1e-9;
      result["gmac_s"][std::to_string(tokens)] = rate * static_cast<double>(run.weights() * tokens);
      if (tokens == 1) result["gb_s"] = rate * static_cast<double>(run.bytes());
    }
    results.push_back(result);
    line.Update(std::ssize(results), std::ssize(cases));
  }
  return results;
}

// Leases random experts from a cache too small to hold many, with several leases loading at once.
absl::StatusOr<Json> TimeColdReads(const BenchArguments& arguments) {
  api::Settings settings = arguments.settings;
  settings.emplace_back("ram", "512M");
  settings.emplace_back("vram", "0");
  for (const WeightClass kind : kAllClasses) {
    if (kind != WeightClass::kExpert)
      settings.emplace_back("pin", std::string(ClassName(kind)) + "=nvme");
  }
  api::Model model;
  TIERLINE_TRY(ToStatus(api::Open(arguments.model, settings, model)));
  const tierline_model_info& info = *tierline_describe(model.get());
  std::vector<const tierline_weight_info*> layers;
  for (int32_t id = 0; id < info.weights; ++id) {
    const tierline_weight_info* weight = tierline_describe_weight(model.get(), id);
    if (weight->role == TIERLINE_DOWN) layers.push_back(weight);
  }
  if (layers.empty()) return BadArgument("%s has no routed experts to read", arguments.model);

  Random random(1);
  const auto read_for = [&](double seconds) -> absl::Status {
    std::array<api::Lease, 3> leases;
    size_t turn = 0;
    for (const Stopwatch watch; watch.seconds() < seconds;) {
      const tierline_weight_info& layer = *layers[random.Below(std::ssize(layers))];
      std::vector<int32_t> experts(std::max(info.experts_used, 1));
      for (int32_t& expert : experts) expert = static_cast<int32_t>(random.Below(layer.count));
      api::Lease& loading = leases[turn++ % leases.size()];
      api::Lease next;
      TIERLINE_TRY(ToStatus(api::Make(next, tierline_lease_experts, model.get(), layer.layer,
                                      experts.data(), std::ssize(experts), 0)));
      for (const tierline_view* view = nullptr; loading;) {
        TIERLINE_TRY(ToStatus(tierline_lease_next(loading.get(), &view)));
        if (view == nullptr) loading.reset();
      }
      loading = std::move(next);
    }
    return absl::OkStatus();
  };
  const auto bytes_read = [&] {
    return static_cast<double>(tierline_count(model.get(), TIERLINE_EXPERT, TIERLINE_READ_BYTES));
  };
  TIERLINE_TRY(read_for(1));  // Touches the cache's pages.
  const double before = bytes_read();
  const Stopwatch watch;
  TIERLINE_TRY(read_for(4));
  if (bytes_read() == before)
    return BadArgument("the experts of %s fit in 512 MiB, so none is ever cold", arguments.model);
  return Json{{"io", info.io_method}, {"gb_s", (bytes_read() - before) / watch.seconds() * 1e-9}};
}

void PrintKernels(const Json& kernels, const std::vector<int>& token_counts, double memory_rate) {
  Table table = {{"kernel", "shape"}};
  for (const int tokens : token_counts) table[0].push_back(absl::StrFormat("GMAC/s x%d", tokens));
  table[0].insert(table[0].end(), {"GB/s x1", "of memory"});
  for (const Json& kernel : kernels) {
    auto& row = table.emplace_back(std::vector<std::string>{kernel["name"], kernel["shape"]});
    for (const int tokens : token_counts)
      row.push_back(absl::StrFormat("%.1f", kernel["gmac_s"].value(std::to_string(tokens), 0.0)));
    if (const double rate = kernel.value("gb_s", 0.0); rate > 0) {
      row.insert(row.end(), {absl::StrFormat("%.1f", rate),
                             absl::StrFormat("%.0f%%", 100 * rate / memory_rate)});
    }
  }
  if (table.size() > 1) PrintTable(table, 2);
}

void PrintReport(const Json& report, const std::vector<int>& token_counts) {
  absl::PrintF(
      "One core, %s, random weights from RAM, rotations included. RAM reads at %.1f GB/s.\n\n",
      report.value("isa", ""), report.value("ram_gb_s", 0.0));
  PrintKernels(report["kernels"], token_counts, report["ram_gb_s"]);
  if (const Json& gpu = report["gpu"]; !gpu.is_null()) {
    absl::PrintF("\n%s, random weights from VRAM. A copy there reads and writes %.0f GB/s.\n\n",
                 gpu.value("name", ""), gpu.value("copy_gb_s", 0.0));
    PrintKernels(gpu["kernels"], token_counts, gpu["copy_gb_s"]);
  }
  if (report.contains("cold_reads")) {
    absl::PrintF("\nCold experts come from the drive at %.2f GB/s (%s).\n",
                 report["cold_reads"].value("gb_s", 0.0), report["cold_reads"].value("io", ""));
  }
}

}  // namespace

absl::Status Bench(const BenchArguments& arguments, bool json) {
  TIERLINE_ASSIGN(const Options options, OptionsFrom(arguments.settings));
  const Topology topology;
  const Arithmetic arithmetic = options.RequestFor(Machine::Detect(topology)).arithmetic;
  Json report = {{"isa", IsaName(arithmetic.isa)}};
  if (!arguments.model.empty()) {
    TIERLINE_ASSIGN(report["cold_reads"], TimeColdReads(arguments));
  }
  TIERLINE_ASSIGN(const Arena pool, RamDevice(topology).Allocate(kKernelPoolBytes));
  report["ram_gb_s"] = RamGigabytesPerSecond(arithmetic.isa, pool);
  std::vector<KernelCase> cases = KernelCases(arithmetic.isa, arguments.all_shapes);
  std::erase_if(cases, [&](const KernelCase& subject) {
    return subject.name.find(arguments.only) == std::string::npos;
  });
  report["kernels"] = TimeKernels(arguments, cases, arithmetic, pool);
  TIERLINE_ASSIGN(report["gpu"], TimeGpuKernels(options, cases, arguments.tokens));
  if (report["kernels"].empty() && arguments.model.empty())
    return BadArgument("no kernel's name holds '%s'", Printable(arguments.only));
  json ? PrintJson(report) : PrintReport(report, arguments.tokens);
  return absl::OkStatus();
}

}  // namespace tierline
