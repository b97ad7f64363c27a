#include "placement/machine.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "kernels/numbers.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

void ApplyMemoryLimit(const fs::path& group, const char* limit_file, const char* usage_file,
                      const std::string& statistic_prefix, ContainerLimits& limits) {
  const auto limit = ReadNumber(group / limit_file);
  if (!limit) return;
  int64_t held = ReadNumber(group / usage_file).value_or(0);
  for (const char* cache : {"inactive_file", "active_file"}) {
    held -= ReadNumber(group / "memory.stat", statistic_prefix + cache).value_or(0);
  }
  limits.memory = std::min(limits.memory, *limit);
  limits.memory_available =
      std::min(limits.memory_available, *limit - std::clamp<int64_t>(held, 0, *limit));
}

void ApplyGroup(const fs::path& group, ContainerLimits& limits) {
  ApplyMemoryLimit(group, "memory.max", "memory.current", "", limits);
  ApplyMemoryLimit(group, "memory.high", "memory.current", "", limits);
  ApplyMemoryLimit(group, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", limits);

  int64_t quota = ReadNumber(group / "cpu.cfs_quota_us").value_or(0);
  int64_t period = ReadNumber(group / "cpu.cfs_period_us").value_or(0);
  std::ifstream(group / "cpu.max") >> quota >> period;
  if (quota > 0 && period > 0)
    limits.cpus = static_cast<int>(std::min<int64_t>(limits.cpus, CeilDiv(quota, period)));
}

}  // namespace

std::optional<int64_t> ReadNumber(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  std::string word;
  while (!key.empty() && in >> word && word != key) {
  }
  int64_t number = 0;
  return in >> word && absl::SimpleAtoi(word, &number) ? std::optional(number) : std::nullopt;
}

ContainerLimits ContainerLimits::Read(const fs::path& root) {
  ContainerLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    // Inside a container the mount can start part-way down this path, so every prefix is tried.
    fs::path group = root / "sys/fs/cgroup" / fields[1];
    ApplyGroup(group, limits);
    for (const fs::path& name : fs::path(fields[2]).relative_path())
      ApplyGroup(group /= name, limits);
  }
  return limits;
}

Machine Machine::Detect(const Topology& topology) {
  const ContainerLimits limits = ContainerLimits::Read();
  const auto memory = [](const char* key) {
    return ReadNumber("/proc/meminfo", key).value_or(0) * 1024;
  };
  return {std::min(memory("MemTotal:"), limits.memory),
          std::min(memory("MemAvailable:"), limits.memory_available),
          std::min(topology.fast_cores(), limits.cpus), BestIsa(), topology.cpu_name()};
}

}  // namespace tierline
