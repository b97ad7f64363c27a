#include "placement/machine_file.h"

#include <sys/stat.h>

#include <algorithm>

#include "placement/catalogue.h"

namespace tierline {
namespace {

constexpr const char* kFormat = "tierline-machine";
constexpr int kVersion = 1;

// One list of each part's numbers serves both reading and writing.
template <class Visit>
void EachNumber(CpuRates& cpu, Visit visit) {
  visit("scaling", cpu.scaling, 0.01, 1, 1);
  visit("ram_gb_s", cpu.bytes_per_second, 0.1, 1e5, 1e9);
  visit("core_ram_gb_s", cpu.core_bytes_per_second, 0.1, 1e4, 1e9);
}
template <class Visit>
void EachNumber(GpuRates& gpu, Visit visit) {
  visit("vram_gb_s", gpu.bytes_per_second, 0.001, 1e6, 1e9);
  visit("link_gb_s", gpu.link_bytes_per_second, 0.001, 1e4, 1e9);
  visit("layer_us", gpu.layer_seconds, 0, 1e6, 1e-6);
  visit("handoff_us", gpu.handoff_seconds, 0, 1e6, 1e-6);
}
template <class Visit>
void EachNumber(DriveRates& drive, Visit visit) {
  visit("gb_s", drive.bytes_per_second, 0.001, 500, 1e9);
  visit("reads_per_second", drive.reads_per_second, 1, 1e9, 1);
  visit("latency_us", drive.latency_seconds, 0, 1e7, 1e-6);
  visit("read_cpu_us", drive.read_cpu_seconds, 0, 1e6, 1e-6);
}

void TakeKernels(JsonFields& fields, KernelRates& rates) {
  const FileJson* kernels = fields.Take("kernels");
  if (kernels == nullptr) return;
  if (!kernels->is_object()) return fields.Update(BadFile("'kernels' must be an object"));
  for (const auto& [name, rate] : kernels->items()) {
    const auto is_rate = [](const FileJson& of) { return of.is_number() && of >= 1e-6; };
    if (!rate.is_array() || rate.size() != 3 || !std::all_of(rate.begin(), rate.end(), is_rate))
      return fields.Update(BadFile("kernel '%s' needs three rates above 0", Printable(name)));
    rates[name] = {rate[0], rate[1], rate[2]};
  }
}

void TakeRest(JsonFields& fields, CpuRates& cpu) {
  fields.Count("cores", cpu.cores, 1, 1024);
  std::string isa;
  fields.Text("isa", isa);
  if (const auto found = ParseIsa(isa)) {
    const double speed = cpu.kernels["Q8_0"].one / TypicalKernels(cpu.isa, 1)["Q8_0"].one;
    cpu.isa = *found;
    cpu.kernels = TypicalKernels(cpu.isa, speed);
  } else if (!isa.empty()) {
    fields.Update(BadFile("there is no isa '%s'; most CPUs have avx2 or avx512", Printable(isa)));
  }
  TakeKernels(fields, cpu.kernels);
}
void TakeRest(JsonFields& fields, GpuRates& gpu) {
  fields.Size("vram", gpu.vram_bytes);
  TakeKernels(fields, gpu.kernels);
}
void TakeRest(JsonFields& /*fields*/, DriveRates& /*drive*/) {}

// A name in the catalogue, or an object that changes some rates of the part that it is `like`.
template <class Rates, class Spec>
absl::Status ReadPart(const FileJson* part, const char* what,
                      absl::StatusOr<Spec> (*find)(std::string_view), Rates& rates) {
  if (part == nullptr) return absl::OkStatus();
  const FileJson named = part->is_string() ? FileJson{{"like", *part}} : FileJson();
  JsonFields fields(part->is_string() ? named : *part, what);
  std::string like;
  fields.Text("like", like);
  if (!like.empty()) {
    TIERLINE_ASSIGN(const Spec spec, find(like));
    rates = spec.Rates();
  } else {
    rates.name = absl::StrFormat("the machine file's %s", what);
  }
  fields.Text("name", rates.name);
  fields.Flag("measured", rates.measured);
  EachNumber(rates, [&](const char* key, double& value, double least, double most, double unit) {
    fields.Number(key, value, least, most, unit);
  });
  TakeRest(fields, rates);
  return fields.Finish();
}

template <class Rates>
Json PartJson(Rates rates) {
  Json json = {{"name", rates.name}, {"measured", rates.measured}};
  EachNumber(rates, [&](const char* key, double value, double least, double most, double unit) {
    json[key] = std::clamp(value / unit, least, most);
  });
  if constexpr (requires { rates.kernels; }) {
    for (const auto& [name, rate] : rates.kernels)
      json["kernels"][name] = {rate.one, rate.eight, rate.many};
  }
  return json;
}

absl::Status Fill(const FileJson& json, MachineFile& file) {
  Hardware& hardware = file.hardware;
  JsonFields fields(json, "a machine");
  fields.Take("format");
  fields.Take("version");
  fields.Size("ram", hardware.ram_bytes);
  TIERLINE_TRY(ReadPart(fields.Take("cpu"), "cpu", FindCpu, hardware.cpu));
  if (const FileJson* gpu = fields.Take("gpu"); gpu != nullptr && !gpu->is_null()) {
    hardware.gpu = TypicalGpu(int64_t{12} << 30).Rates();
    TIERLINE_TRY(ReadPart(gpu, "gpu", FindGpu, hardware.gpu));
  }
  TIERLINE_TRY(ReadPart(fields.Take("drive"), "drive", FindDrive, hardware.drive));
  if (const FileJson* drives = fields.Take("drives")) {
    for (const auto& [mount, drive] : drives->items())
      TIERLINE_TRY(ReadPart(&drive, "drive", FindDrive, file.drives[mount] = hardware.drive));
  }
  return fields.Finish();
}

}  // namespace

absl::StatusOr<MachineFile> MachineFile::Read(const std::filesystem::path& path) {
  TIERLINE_ASSIGN(const FileJson json, ReadOwnJson(path, kFormat, kVersion));
  MachineFile file{TypicalHardware()};
  TIERLINE_TRY(WithContext(path.string(), Fill(json, file)));
  return file;
}

absl::Status MachineFile::Write(const std::filesystem::path& path) const {
  Json json = {{"format", kFormat}, {"version", kVersion}, {"ram", hardware.ram_bytes}};
  json["cpu"] = PartJson(hardware.cpu);
  json["cpu"].update({{"cores", hardware.cpu.cores}, {"isa", IsaName(hardware.cpu.isa)}});
  if (hardware.gpu.vram_bytes > 0) {
    json["gpu"] = PartJson(hardware.gpu);
    json["gpu"]["vram"] = hardware.gpu.vram_bytes;
  }
  json["drive"] = PartJson(hardware.drive);
  for (const auto& [mount, drive] : drives) json["drives"][mount] = PartJson(drive);
  return WriteWhole(path, JsonText(json));
}

Hardware MachineFile::For(const std::filesystem::path& path) const {
  Hardware own = hardware;
  if (const auto found = drives.find(MountPointOf(path)); found != drives.end())
    own.drive = found->second;
  return own;
}

std::string MountPointOf(const std::filesystem::path& path) {
  const auto device = [](const std::filesystem::path& of) {
    struct stat facts{};
    stat(of.c_str(), &facts);
    return facts.st_dev;
  };
  std::error_code absent;
  std::filesystem::path mount = canonical(path, absent);
  if (absent) mount = std::filesystem::current_path(absent);
  // On an overlay, a file's device is not its folder's.
  if (!is_directory(mount, absent)) mount = mount.parent_path();
  while (mount.has_relative_path() && device(mount.parent_path()) == device(mount))
    mount = mount.parent_path();
  return mount;
}

}  // namespace tierline
