// What a host may choose when it opens a model.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/reader.h"
#include "io/subset.h"
#include "placement/machine.h"
#include "placement/machine_file.h"
#include "placement/plan.h"
#include "placement/plan_file.h"
#include "placement/usage.h"
#include "runtime/executor.h"

namespace tierline {

struct Options {
  // The keys are listed in tierline.h.
  absl::Status Set(std::string_view key, std::string_view value);
  // Fills what was left open from the machine, but for the GPUs.
  PlanRequest RequestFor(const Machine& host) const;

  std::optional<int64_t> ram_bytes;
  int64_t host_bytes = 0;
  std::vector<std::optional<int64_t>> vram_bytes;  // By CUDA's numbering; nothing for "auto".
  int64_t host_vram_bytes = 0;
  bool reproducible = false;
  std::optional<int> threads;
  std::optional<HostThreads> host_threads;
  bool exact = false;
  std::optional<Isa> isa;
  FormChoice form = FormChoice::kAuto;
  PerClass<std::optional<Tier>> pinned{};
  bool prediction = true;
  int64_t kv_ram_bytes = 0;
  int64_t kv_vram_bytes = 0;
  std::string kv_folder;
  int64_t prompt = Usage().prompt;
  int64_t trace_tokens = 0;
  int64_t timeline_events = 0;
  std::string table_path;
  Subset subset;
  IoMethod io = IoMethod::kAuto;
  std::optional<PlanFile> plan;
  std::optional<MachineFile> machine;
};

inline constexpr int kMaxThreads = 1024;

}  // namespace tierline
