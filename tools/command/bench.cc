#include <algorithm>

#include "io/sizes.h"
#include "kernels/vector_ops.h"
#include "placement/catalogue.h"
#include "runtime/options.h"
#include "tools/benchmarks/kernel_case.h"
#include "tools/command/api_status.h"
#include "tools/command/bench_gpu.h"
#include "tools/command/bench_machine.h"
#include "tools/command/commands.h"
#include "tools/command/outputs.h"
#include "tools/command/terminal.h"
#include "tools/command/this_machine.h"

namespace tierline {
namespace {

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
                   {"kernel", subject.kernel()},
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
  TIERLINE_TRY(read_for(0.5));  // Touches the cache's pages.
  const double before = bytes_read();
  const Stopwatch watch;
  TIERLINE_TRY(read_for(1.5));
  if (bytes_read() == before)
    return BadArgument("the experts of %s fit in 512 MiB, so none is ever cold", arguments.model);
  return Json{{"io", info.io_method}, {"gb_s", (bytes_read() - before) / watch.seconds() * 1e-9}};
}

// Rates of one kernel's cases, such as Mach-2's five rates, are averaged.
void TakeRates(const Json& timed, KernelRates& rates) {
  std::map<std::string, int> counts;
  for (const Json& result : timed) {
    const Json& of = result["gmac_s"];
    KernelRate& rate = rates[result["kernel"]];
    const double share = 1.0 / ++counts[result["kernel"]];
    rate = {std::lerp(rate.one, of.value("1", 0.0), share),
            std::lerp(rate.eight, of.value("8", 0.0), share),
            std::lerp(rate.many, of.value("64", 0.0), share)};
  }
}

// Adds to what is remembered, so that several drives can be measured in turn.
absl::Status Remember(const BenchArguments& arguments, const Options& options,
                      const Topology& topology, const Arena& pool, Json& report) {
  const Machine machine = Machine::Detect(topology);
  MachineFile profile = RememberedProfile(machine).value_or(MachineFile());
  Hardware& hardware = profile.hardware = UnmeasuredHardware(machine);
  hardware.ram_bytes = machine.ram_total;
  CpuRates& cpu = hardware.cpu;
  KernelRates timed;
  TakeRates(report["kernels"], timed);
  // The host's kernels are taken to scale like one of ours.
  cpu.kernels = TypicalKernels(cpu.isa, timed["IQ4_NL"].one / cpu.kernels["IQ4_NL"].one);
  TakeRates(report["kernels"], cpu.kernels);
  cpu.measured = true;
  cpu.core_bytes_per_second = report.value("ram_gb_s", 0.0) * 1e9;
  MeasureAllCores(topology, pool, cpu);
  report["all_cores"] = {
      {"cores", cpu.cores}, {"ram_gb_s", cpu.bytes_per_second * 1e-9}, {"scaling", cpu.scaling}};
  if (const Json& gpu = report["gpu"]; !gpu.is_null()) {
    hardware.gpu = GpuLike(gpu.value("name", ""), gpu["vram_bytes"]);
    hardware.gpu.name = gpu["name"];
    hardware.gpu.measured = true;
    hardware.gpu.bytes_per_second = gpu.value("copy_gb_s", 0.0) * 1e9;
    TakeRates(gpu["kernels"], hardware.gpu.kernels);
  }

  const std::filesystem::path place =
      absolute(std::filesystem::path(arguments.model.empty() ? "." : arguments.model));
  if (const auto drive = MeasureDrive(
          arguments.model, is_directory(place) ? place : place.parent_path(), options.io, pool);
      drive.ok()) {
    profile.drives[MountPointOf(place)] = *drive;
    report["drive"] = {{"mount", MountPointOf(place)},
                       {"gb_s", drive->bytes_per_second * 1e-9},
                       {"reads_per_second", drive->reads_per_second},
                       {"latency_us", drive->latency_seconds * 1e6}};
  } else {
    report["drive_error"] = std::string(drive.status().message());
  }
  if (!arguments.output.empty())
    TIERLINE_TRY((MachineFile{profile.For(place)}.Write(arguments.output)));
  std::error_code met_at_write;
  create_directories(ProfilePath().parent_path(), met_at_write);
  const absl::Status saved = profile.Write(ProfilePath());
  report[saved.ok() ? "profile" : "profile_error"] =
      saved.ok() ? ProfilePath().string() : std::string(saved.message());
  return absl::OkStatus();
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
  if (!report.contains("all_cores")) return;
  const Json& all = report["all_cores"];
  absl::PrintF("\n%d cores read RAM at %.1f GB/s, and multiply at %.0f%% of as many times one.\n",
               all.value("cores", 0), all.value("ram_gb_s", 0.0), 100 * all.value("scaling", 0.0));
  if (report.contains("drive")) {
    const Json& drive = report["drive"];
    absl::PrintF("The drive at %s reads %.1f GB/s, or %.0f pages a second.\n",
                 drive.value("mount", ""), drive.value("gb_s", 0.0),
                 drive.value("reads_per_second", 0.0));
  } else {
    absl::PrintF("The drive was not timed: %s.\n", report.value("drive_error", ""));
  }
  if (report.contains("profile")) {
    absl::PrintF("Remembered in %s, for plan, sim and replay.\n", report.value("profile", ""));
  } else {
    absl::PrintF("Not remembered: %s.\n", report.value("profile_error", ""));
  }
}

}  // namespace

absl::Status Bench(const BenchArguments& arguments, bool json) {
  TIERLINE_ASSIGN(const Options options, OptionsFrom(arguments.settings));
  const bool is_whole = arguments.only.empty() && !arguments.all_shapes &&
                        arguments.tokens == BenchArguments().tokens && !options.isa &&
                        !options.exact;
  if (!is_whole && !arguments.output.empty())
    return BadArgument("a machine file needs all kernels at the usual sizes and settings");
  TIERLINE_TRY(CheckMayReplace(arguments.output, "\"tierline-machine\""));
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
  if (is_whole) TIERLINE_TRY(Remember(arguments, options, topology, pool, report));
  json ? PrintJson(report) : PrintReport(report, arguments.tokens);
  return absl::OkStatus();
}

}  // namespace tierline
