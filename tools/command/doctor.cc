#include <fstream>

#include "io/container.h"
#include "io/reader.h"
#include "io/sizes.h"
#include "placement/machine.h"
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
