// What a plan needs to know of a machine. It is plain data, so it can describe any machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "kernels/isa.h"
#include "placement/topology.h"

namespace tierline {

struct Machine {
  static Machine Detect(const Topology& topology = {});

  // Leaves a fifth of what is free to the host and the system.
  int64_t DefaultRamBudget() const { return ram_available / 5 * 4; }

  int64_t ram_total = 0;      // Within any container's limit.
  int64_t ram_available = 0;  // Likewise, and counting page cache that can be reclaimed.
  int cores = 1;  // Fast physical cores that this process may use, within its CPU quota.
  Isa isa = Isa::kScalar;
  std::string cpu_name;
};

// The tightest limits on this process's control group and its ancestors, in cgroup v1 or v2.
struct ContainerLimits {
  // `root` is where /proc and /sys are found.
  static ContainerLimits Read(const std::filesystem::path& root = "/");

  int64_t memory = INT64_MAX;
  int64_t memory_available = INT64_MAX;
  int cpus = INT32_MAX;
};

// The number after `key` in a file of lines like "MemTotal:  1024 kB", or the file's first number.
std::optional<int64_t> ReadNumber(const std::filesystem::path& file, std::string_view key = {});

}  // namespace tierline
