#include <fstream>

#include "io/container.h"
#include "io/reader.h"
#include "io/sizes.h"
#include "kernels/random_matrices.h"
#include "placement/machine.h"
#include "placement/vram_plan.h"
#include "runtime/gpu/self_check.h"
#include "tools/command/commands.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

struct Finding {
  std::string topic;
  bool fast;
  std::string detail;
};

Finding CheckKernels(Isa isa) {
  if (isa != Isa::kScalar) return {"kernels", true, std::string(IsaName(isa))};
  return {
      "kernels", false,
      "scalar: this CPU, or its virtual machine, hides AVX2; pass the host's CPU model through"};
}

Finding CheckReads() {
  const auto uring = MakeUringReader();
  if (uring.ok()) return {"reads", true, "io_uring"};
  return {"reads", false,
          absl::StrFormat("threads (%s); allow io_uring in the container's seccomp profile, or in "
                          "sysctl kernel.io_uring_disabled",
                          uring.status().message())};
}

Finding CheckHugePages() {
  std::string modes;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
  if (!modes.empty() && modes.find("[never]") == std::string::npos)
    return {"huge_pages", true, "transparent"};
  return {"huge_pages", false, "off; write madvise to /sys/kernel/mm/transparent_hugepage/enabled"};
}

absl::StatusOr<Finding> CheckDirectReads(const std::string& model) {
  TIERLINE_ASSIGN(const Container container, OpenContainer(model));
  for (const auto& file : container.files) {
    if (!file->direct())
      return Finding{"direct_io", false,
                     "refused for " + file->path() + "; move it to a local ext4 or XFS drive"};
  }
  return Finding{"direct_io", true, "O_DIRECT"};
}

absl::Status CheckAllKernels(Gpu& gpu, Isa isa) {
  TIERLINE_ASSIGN(Stream stream, gpu.MakeStream());
  TIERLINE_ASSIGN(const Arena room, gpu.Allocate(kSelfCheckBytes));
  const SelfCheck check{gpu, stream, {isa}, room};
  Random random(1);
  for (const auto& [codec, kernels] : gpu.kernels().codecs) {
    const RandomTables tables(*codec, random);
    const Matrix like{.codec = codec, .tables = tables.get()};
    TIERLINE_TRY(check.OfMatrix(like));
    if (codec->max_rate > 0) TIERLINE_TRY(check.OfExperts({like, like, like}).status());
  }
  return absl::OkStatus();
}

// Of the first GPU.
absl::Status CheckLink(Gpu& gpu, std::vector<Finding>& findings) {
  TIERLINE_ASSIGN(const std::string method, gpu.ServeHostSteps([](int) {}));
  findings.push_back({"gpu_handoff", method == "flags",
                      method == "flags"
                          ? method
                          : method + ": this driver has no stream memory operations; "
                                     "run on Linux, with the whole GPU passed through"});
  TIERLINE_ASSIGN(const Arena ram, RamDevice().Allocate(256 * kMiB));
  const absl::Status pinned = gpu.Pin(ram).status();
  findings.push_back({"gpu_pinning", pinned.ok(),
                      pinned.ok()
                          ? "RAM can be pinned for uploads"
                          : std::string(pinned.message()) +
                                "; uploads will be staged, so raise the limit on locked memory"});
  return absl::OkStatus();
}

absl::Status CheckGpus(Isa isa, std::vector<Finding>& findings) {
  for (int ordinal = 0;; ++ordinal) {
    const auto gpu = OpenGpu(ordinal);
    const std::string topic = ordinal == 0 ? "gpu" : absl::StrFormat("gpu%d", ordinal);
    if (!gpu.ok() && (ordinal == 0 || !absl::IsUnimplemented(gpu.status())))
      findings.push_back({topic, false, std::string(gpu.status().message())});
    if (!gpu.ok()) return absl::OkStatus();
    const GpuFacts& facts = (*gpu)->facts();
    const absl::Status checked = CheckAllKernels(**gpu, isa);
    findings.push_back(
        {topic, checked.ok(),
         checked.ok()
             ? absl::StrFormat("%s, sm_%d, %s free of %s; its kernels agree with the CPU's",
                               facts.name, facts.capability, FormatSize(facts.free_bytes),
                               FormatSize(facts.total_bytes))
             : std::string(checked.message())});
    if (ordinal == 0 && checked.ok()) TIERLINE_TRY(CheckLink(**gpu, findings));
  }
}

}  // namespace

absl::Status Doctor(const std::string& model, bool json) {
  const Machine machine = Machine::Detect();
  std::vector<Finding> findings = {
      CheckKernels(machine.isa),
      {"cores", true, std::to_string(machine.cores)},
      {"memory", true,
       absl::StrFormat("%s free of %s; the default budget is %s", FormatSize(machine.ram_available),
                       FormatSize(machine.ram_total), FormatSize(machine.DefaultRamBudget()))},
      CheckHugePages(),
      CheckReads()};
  TIERLINE_TRY(CheckGpus(machine.isa, findings));
  if (!model.empty()) {
    TIERLINE_ASSIGN(findings.emplace_back(), CheckDirectReads(model));
  }
  Json report;
  Table table;
  for (const Finding& finding : findings) {
    report[finding.topic] = {{"fast", finding.fast}, {"detail", finding.detail}};
    table.push_back({finding.topic, finding.fast ? "ok" : "SLOW", finding.detail});
  }
  json ? PrintJson(report) : PrintTable(table, 3);
  return absl::OkStatus();
}

}  // namespace tierline
