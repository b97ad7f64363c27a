#include "tests/support/published_runs.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <boost/tokenizer.hpp>
#include <fstream>
#include <regex>

#include "io/sizes.h"
#include "placement/locality.h"

namespace tierline {
namespace {

class Row {
 public:
  Row(const std::vector<std::string>& names, const std::vector<std::string>& cells) {
    for (size_t i = 0; i < names.size(); ++i) cells_[names[i]] = cells.at(i);
  }

  const std::string& operator[](const char* name) const { return cells_.at(name); }
  bool Has(const char* name, const char* text) const {
    return absl::StrContains((*this)[name], text);
  }
  // The number that the pattern's group matches.
  double Number(const char* name, double otherwise, const char* pattern = "^([0-9.]+)$") const {
    std::smatch match;
    return std::regex_search((*this)[name], match, std::regex(pattern)) ? std::stod(match[1])
                                                                        : otherwise;
  }

 private:
  std::map<std::string, std::string> cells_;
};

struct ModelShape {
  const char* model;
  int layers;
  int experts;
  int top_k;
  double expert_weights;
  double dense_weights;
  double head_weights;
  double attention_bytes;  // States read and written, and the chosen keys and values.
};
constexpr auto kShapes = std::to_array<ModelShape>({
    {"Qwen3.8-Flash-Next", 48, 512, 10, 3 * 640 * 2560, 4.25e9, 0.64e9, 0.29e9},
    {"Qwen3.5-35B-A3B", 40, 256, 8, 3 * 512 * 2048, 1.95e9, 0.51e9, 0.13e9},
    {"Qwen3.5-397B-A17B", 60, 512, 4, 3 * 1024 * 4096, 8.8e9, 1.02e9, 0.38e9},
});

// The first whose `file` is part of the file's name applies.
struct FileKind {
  const char* file;
  double dense_bits;  // From the published sizes of its classes.
  const char* expert_kernel;
};
constexpr auto kFileKinds = std::to_array<FileKind>({
    {"UD-Q2_K_XL", 6.6, "IQ2_XS"},
    {"UD-IQ4_XS", 8.8, "IQ3_S"},
    {"UD-Q4_K_XL", 9.1, "Q4_K"},
    {"Gyro-S", 6.4, "TQK6"},
    {"Gyro-M", 9.0, "TQ2_T"},
    {"Q2_0", 6.3, "Q2_0"},
    {"IQ3_S", 7.9, "IQ3_S"},
    {"IQ2_XS", 6.4, "IQ2_XS"},
    {"NVFP4", 16, "NVFP4"},
    {"int4-g64", 16, "Q4_0"},
    {"FP8", 16, "F16"},
    {"Q4_K_M", 5.5, "Q4_K"},
    {"4-bit", 4.5, "Q4_0"},
    {"", 8.5, kOtherKernel},
});

void DescribeMachine(const Row& row, PublishedRun& run) {
  if (row.Has("gpu", "M3 Max")) {
    run.gpu = {"Apple M3 Max", 48, 400, 14.2, 400};
  } else if (row["gpu"] != "none") {
    run.gpu =
        FindGpu(row["gpu"]).value_or(TypicalGpu(std::llround(row.Number("vram_gb", 0)) * kGiB));
    run.gpu->link_gb_s = row.Number("h2d_gb_s", run.gpu->link_gb_s);
  }
  // A rented server's share is a guess, as is a CPU without a name.
  constexpr CpuSpec kRented = {"EPYC", 8, 3.2, 102.4, Isa::kAvx2};
  run.cpu = FindCpu(row["cpu"].substr(0, row["cpu"].find(" (")))
                .value_or(row.Has("cpu", "EPYC") ? kRented : *FindCpu("7600"));
  if (const double transfers = row.Number("ram_type", 0, "DDR.-([0-9]+)"); transfers > 0)
    run.cpu.ram_gb_s = transfers * 8e-3 * row.Number("ram_type", 2, "([0-9]+)ch");
  run.measured_ram_gb_s = row.Number("ram_type", 0, "([0-9.]+) GB/s measured");
  run.drive = *FindDrive("PCIe 4");
  run.measured_drive_gb_s = row.Number("ssd_gb_s", 0);
}

// The peers' own Gyro kernels, as measured on a Zen 3 core.
KernelRate PeerRate(const Row& row, const CpuSpec& cpu, const std::string& kernel) {
  const KernelRates rates = cpu.Rates().kernels;
  if (!kernel.starts_with("TQ")) return RateOf(rates, kernel);
  const double speed = rates.at("Q4_0").one / TypicalKernels(Isa::kAvx2, 1).at("Q4_0").one;
  return (row["engine"] == "Strata" ? KernelRate{5.9, 19, 19} : KernelRate{3.3, 3.3, 3.3})
      .Times(speed);
}

// Takes work whose experts all run on the CPU, and places them as the row says.
std::vector<ExpertWork> Placed(const Row& row, const ModelShape& shape, double tokens,
                               ExpertWork work) {
  using Misses = ExpertWork::Misses;
  const Locality locality = Locality::Generated(shape.experts, shape.top_k);
  const double count = shape.layers * shape.experts;
  const auto missed = [&](double slots) {
    return shape.experts * locality.Missed(slots / count, tokens, 1);
  };
  work.vram_misses = work.used = shape.experts * locality.Used(tokens, 1);
  work.tokens_each = tokens * shape.top_k / work.used;
  const double stated = (1 - row.Number("hit_rate", 2)) * work.used;
  if (row.Has("placement", "vram_cache")) {
    const double room = 0.85 * row.Number("vram_gb", 0) * kGiB - 2 * shape.dense_weights;
    const double slots = row.Number("vram_expert_slots", room / work.bytes);
    const bool uploads = row.Has("placement", "pcie_misses");
    work.vram_misses = stated >= 0 ? stated : missed(slots);
    work.vram_misses_go = uploads                         ? Misses::kUploaded
                          : row.Has("placement", "split") ? Misses::kSplit
                                                          : Misses::kOnCpu;
    if (row.Has("placement", "ram_budget")) {
      const double bytes =
          row.Number("notes", 0.6 * row.Number("ram_gb", 0), "([0-9]+) GiB of exp");
      const double read = row.Number("notes", 0, "([0-9.]+) GB read from SSD per round") * 1e9;
      work.ram_misses =
          read > 0 ? read / work.bytes / shape.layers : missed(slots + bytes * kGiB / work.bytes);
    }
    return {work};
  }
  if (row.Has("placement", "ssd")) {
    work.ram_misses = stated >= 0 ? stated : missed(row.Number("ram_expert_slots", 0));
    if (row.Has("gpu", "unified")) work.vram_misses_go = Misses::kUploaded;
    return {work};
  }
  ExpertWork in_vram = work;
  work.layers = row.Number("cpu_moe_layers", shape.layers);
  in_vram.layers -= work.layers;
  in_vram.vram_misses = 0;
  in_vram.vram_misses_go = Misses::kNone;
  return {work, in_vram};
}

PublishedRun RunOf(const Row& row, const ModelShape& shape) {
  PublishedRun run{row["id"], row.Number("decode_tok_s", 0)};
  DescribeMachine(row, run);
  const FileKind& file = *std::ranges::find_if(
      kFileKinds, [&](const FileKind& kind) { return row.Has("model_file", kind.file); });
  const double tokens = row.Number("speculative", 1, "mtp([0-9]+)");
  run.tokens_per_pass = row.Number("tokens_per_round", tokens > 1 ? 3 : 1);

  const Tier tier = run.gpu ? Tier::kVram : Tier::kRam;
  const KernelRates gpu_rates = run.gpu ? run.gpu->Rates().kernels : KernelRates();
  const KernelRate dense_rate =
      run.gpu ? RateOf(gpu_rates, kOtherKernel) : PeerRate(row, run.cpu, "BF16");
  const double drafted = (tokens - 1) * (shape.head_weights + shape.dense_weights / shape.layers);
  run.pass = {.threads = run.cpu.cores,
              .gpu_layers = run.gpu ? shape.layers + tokens - 1 : 0,
              .matrices = {{tier, shape.dense_weights,
                            shape.dense_weights * file.dense_bits / 8 + shape.attention_bytes,
                            tokens, dense_rate},
                           {tier, drafted, drafted * file.dense_bits / 8, 1, dense_rate}}};
  const double count = shape.layers * shape.experts;
  run.pass.experts = Placed(
      row, shape, tokens,
      {.layers = static_cast<double>(shape.layers),
       .weights = shape.expert_weights,
       .bytes = row.Number("experts_gb", count * shape.expert_weights * 4.8e-9 / 8) * 1e9 / count,
       .cpu_rate = PeerRate(row, run.cpu, file.expert_kernel),
       .gpu_rate = run.gpu ? RateOf(gpu_rates, file.expert_kernel) : KernelRate(),
       .hits_wait = true});
  return run;
}

std::vector<std::string> Cells(const std::string& line) {
  const boost::tokenizer<boost::escaped_list_separator<char>> cells(line);
  return {cells.begin(), cells.end()};
}

}  // namespace

std::vector<PublishedRun> PublishedRun::Read(const std::filesystem::path& csv) {
  std::ifstream lines(csv);
  std::string line;
  std::getline(lines, line);
  const std::vector<std::string> names = Cells(line);
  std::vector<PublishedRun> runs;
  while (std::getline(lines, line)) {
    const Row row(names, Cells(line));
    if (row["grade"] != "A" && row["grade"] != "B") continue;
    const auto* shape = std::ranges::find(kShapes, row["model"], &ModelShape::model);
    if (shape == kShapes.end()) throw std::invalid_argument("add the shape of " + row["model"]);
    runs.push_back(RunOf(row, *shape));
  }
  return runs;
}

double PublishedRun::Predicted(const Fitted& fitted) const {
  Hardware hardware{0, cpu.Rates(fitted), gpu ? gpu->Rates(fitted) : GpuRates(),
                    drive.Rates(fitted)};
  if (measured_ram_gb_s > 0) hardware.cpu.bytes_per_second = measured_ram_gb_s * 1e9;
  if (measured_drive_gb_s > 0) hardware.drive.bytes_per_second = measured_drive_gb_s * 1e9;
  return tokens_per_pass / TimeOf(pass, hardware).total();
}

}  // namespace tierline
