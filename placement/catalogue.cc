#include "placement/catalogue.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "io/sizes.h"

namespace tierline {
namespace {

// What uploads have been seen to get, in GB/s. Cards with 8 lanes get half.
constexpr double kPcie4 = 25;
constexpr double kPcie5 = 51;

constexpr auto kGpus = std::to_array<GpuSpec>({
    {"RTX 3060", 12, 360, 12.7, kPcie4},
    {"RTX 3070", 8, 448, 20.3, kPcie4},
    {"RTX 3070 Ti", 8, 608, 21.8, kPcie4},
    {"RTX 3080", 10, 760, 29.8, kPcie4},
    {"RTX 3090", 24, 936, 35.6, kPcie4},
    {"RTX 4060", 8, 272, 15.1, kPcie4 / 2},
    {"RTX 4060 Ti", 16, 288, 22.1, kPcie4 / 2},
    {"RTX 4070", 12, 504, 29.2, kPcie4},
    {"RTX 4070 Super", 12, 504, 35.5, kPcie4},
    {"RTX 4070 Ti", 12, 504, 40.1, kPcie4},
    {"RTX 4080", 16, 717, 48.7, kPcie4},
    {"RTX 4090", 24, 1008, 82.6, kPcie4},
    {"RTX 5060 Ti", 16, 448, 23.7, kPcie5 / 2},
    {"RTX 5070", 12, 672, 30.8, kPcie5},
    {"RTX 5070 Ti", 16, 896, 43.9, kPcie5},
    {"RTX 5080", 16, 960, 56.3, kPcie5},
    {"RTX 5090", 32, 1792, 104.8, kPcie5},
    {"H100", 80, 3350, 66.9, kPcie5},
});
constexpr std::array kTypicalGpus = {"RTX 3070", "RTX 4070", "RTX 4080",
                                     "RTX 4090", "RTX 5090", "H100"};

constexpr auto kCpus = std::to_array<CpuSpec>({
    {"Ryzen 5 7600", 6, 5.1, 83.2, Isa::kAvx512},
    {"Ryzen 7 PRO 8700GE", 8, 5.1, 83.2, Isa::kAvx512},
    {"Ryzen 9 5900X", 12, 4.8, 51.2, Isa::kAvx2},
    {"Ryzen 9 9950X", 16, 5.7, 89.6, Isa::kAvx512},
    {"Core i9-14900K", 8, 5.6, 89.6, Isa::kAvx2Vnni},
    {"Core Ultra 9 285K", 8, 5.5, 102.4, Isa::kAvx2Vnni},
    {"Threadripper PRO 3995WX", 64, 4.2, 204.8, Isa::kAvx2},
    {"Threadripper PRO 5955WX", 16, 4.5, 204.8, Isa::kAvx2},
});

constexpr auto kDrives = std::to_array<DriveSpec>({
    {"SATA", 0.55, 90e3},
    {"PCIe 3", 3.5, 200e3},
    {"PCIe 4", 7, 300e3},
    {"PCIe 5", 14, 400e3},
});

struct OwnKernel {
  const char* name;
  KernelRate with_avx2;
  KernelRate with_avx512;
};
constexpr auto kOwnKernels = std::to_array<OwnKernel>({
    {"F32", {7.5, 25, 31}, {9.9, 38, 69}},
    {"F16", {15, 38, 42}, {17, 66, 93}},
    {"BF16", {14.5, 32, 34}, {17.5, 67, 93}},
    {"Q8_0", {25, 46, 42}, {33, 165, 210}},
    {"Q5_K", {19.7, 46, 45}, {47, 128, 162}},
    {"Q6_K", {16.2, 35, 40}, {40, 94, 117}},
    {"IQ4_NL", {25.8, 45, 42}, {56, 175, 212}},
    {"Q4G128", {37, 67, 64}, {65, 198, 275}},
    {"mach2-experts", {29, 59, 64}, {91, 192, 250}},
    {"mach2-experts table", {7.5, 28, 53}, {15.5, 77, 145}},
    {"mach2-experts table unpacked", {45, 68, 65}, {55, 205, 250}},
    {"mach2-spine", {7.5, 35, 60}, {36, 170, 290}},
    {"mach2-spine unpacked", {32, 75, 72}, {36, 170, 290}},
    {"mach2-head", {22.5, 57, 56}, {47, 175, 275}},
    {kExactKernel, {2.5, 12, 20}, {4, 22, 40}},
});

constexpr double kZen3Ghz = 3.2;
constexpr double kZen5Ghz = 3.85;
constexpr double kHostGainOnZen5 = 1.6;
constexpr double kTypicalCoreBytesPerSecond = 28e9;

std::string Squeezed(std::string_view name) {
  std::string letters = absl::AsciiStrToLower(std::string(name));
  std::erase_if(letters, [](char c) { return !absl::ascii_isalnum(c); });
  return letters;
}

template <class Spec, size_t kSize>
absl::StatusOr<Spec> Find(const std::array<Spec, kSize>& specs, std::string_view what,
                          std::string_view name) {
  const std::string wanted = Squeezed(name);
  std::vector<std::string> names;
  for (const Spec& spec : specs) {
    const std::string& own = names.emplace_back(Squeezed(spec.name));
    if (wanted.ends_with(own) || (wanted.size() >= 4 && own.ends_with(wanted))) return spec;
  }
  return BadArgument(
      "the catalogue has no %s '%s'; describe it in a machine file, or name one of %s", what,
      Printable(name), absl::StrJoin(names, ", "));
}

}  // namespace

KernelRates TypicalKernels(Isa isa, double speed) {
  const bool wide = isa == Isa::kAvx512;
  KernelRates rates;
  for (const auto& [name, with_avx2, with_avx512] : kOwnKernels)
    rates[name] = wide ? with_avx512 : with_avx2;
  for (const std::string gyro : {"TQK4", "TQK5", "TQK6", "TQK7", "TQ2_T", "TQP5", "TQP6", "TQP7"}) {
    rates[gyro] = wide ? KernelRate{10.7, 68, 160} : KernelRate{6.8, 26, 42};
    rates[gyro + " unpacked"] = wide ? KernelRate{30.5, 185, 265} : KernelRate{26.5, 47, 47};
  }
  // Hosts multiply these. The first rate is ggml's, and the gain from batches is assumed.
  for (const auto& [name, one] :
       std::initializer_list<std::pair<const char*, double>>{{"Q4_0", 17.7},
                                                             {"Q4_1", 17.5},
                                                             {"Q5_0", 14.4},
                                                             {"Q5_1", 14.5},
                                                             {"Q2_K", 30.4},
                                                             {"Q3_K", 21.7},
                                                             {"Q4_K", 24.4},
                                                             {"IQ2_XXS", 12.3},
                                                             {"IQ2_XS", 11.4},
                                                             {"IQ3_XXS", 9.0},
                                                             {"IQ1_S", 13.0},
                                                             {"IQ3_S", 7.4},
                                                             {"IQ2_S", 13.1},
                                                             {"IQ4_XS", 19.9},
                                                             {"IQ1_M", 12.1},
                                                             {"MXFP4", 17.3},
                                                             {"NVFP4", 13.5},
                                                             {"Q2_0", 19.5},
                                                             {kOtherKernel, 15}})
    rates[name] = KernelRate{one, 1.25 * one, 1.5 * one}.Times(wide ? kHostGainOnZen5 : 1);
  for (auto& [name, rate] : rates) rate = rate.Times(speed);
  return rates;
}

GpuRates GpuSpec::Rates(const Fitted& fitted) const {
  // For each TFLOPS. The trellis rate is that of Gyro's own kernels on an RTX 3060, and the batch
  // rate is what published prefills imply. Tierline's kernels have not been timed on a GPU.
  constexpr KernelRate kTrellis = {41, 160, 300};
  constexpr KernelRate kPlain = {120, 250, 300};
  KernelRates kernels = {{kOtherKernel, kPlain.Times(tflops)}};
  for (const Codec* codec : AllCodecs()) {
    if (codec->name.starts_with("TQ") || codec->tables != nullptr)
      kernels[std::string(codec->name)] = kTrellis.Times(tflops);
  }
  return {.name = std::string(name),
          .vram_bytes = vram_gib * kGiB,
          .bytes_per_second = gb_s * 1e9 * fitted.vram_share,
          .link_bytes_per_second = link_gb_s * 1e9,
          .layer_seconds = fitted.gpu_layer_seconds,
          .handoff_seconds = fitted.handoff_seconds,
          .kernels = std::move(kernels)};
}

CpuRates CpuSpec::Rates(const Fitted& fitted) const {
  return {.name = std::string(name),
          .isa = isa,
          .cores = cores,
          .scaling = fitted.core_share,
          .bytes_per_second = ram_gb_s * 1e9 * fitted.ram_share,
          .core_bytes_per_second = kTypicalCoreBytesPerSecond,
          .kernels = TypicalKernels(isa, boost_ghz / (isa == Isa::kAvx512 ? kZen5Ghz : kZen3Ghz))};
}

DriveRates DriveSpec::Rates(const Fitted& fitted) const {
  return {.name = std::string(name) + " drive",
          .bytes_per_second = gb_s * 1e9 * fitted.drive_share,
          .reads_per_second = reads_per_second,
          .latency_seconds = 150e-6,
          .read_cpu_seconds = 15e-6};
}

absl::StatusOr<GpuSpec> FindGpu(std::string_view name) { return Find(kGpus, "GPU", name); }
absl::StatusOr<CpuSpec> FindCpu(std::string_view name) { return Find(kCpus, "CPU", name); }
absl::StatusOr<DriveSpec> FindDrive(std::string_view name) { return Find(kDrives, "drive", name); }

GpuSpec TypicalGpu(int64_t vram_bytes) {
  return *FindGpu(std::ranges::min(kTypicalGpus, {}, [&](const char* name) {
    return std::abs(FindGpu(name)->vram_gib * kGiB - vram_bytes);
  }));
}

GpuRates GpuLike(std::string_view name, int64_t vram_bytes) {
  const auto known = FindGpu(name);
  GpuRates rates = known.value_or(TypicalGpu(vram_bytes)).Rates();
  if (!known.ok()) rates.name = absl::StrFormat("%s like an %s", name, rates.name);
  rates.vram_bytes = vram_bytes;
  return rates;
}

Hardware TypicalHardware() {
  return {.cpu = kCpus[0].Rates(), .drive = FindDrive("PCIe 4")->Rates()};
}

Hardware UnmeasuredHardware(const Machine& machine) {
  Hardware hardware = TypicalHardware();
  CpuRates& cpu = hardware.cpu;
  cpu.name = machine.cpu_name;
  cpu.isa = machine.isa;
  cpu.cores = machine.cores;
  cpu.scaling = 0.9;
  cpu.kernels = TypicalKernels(machine.isa, 1);
  return hardware;
}

}  // namespace tierline
