// The subcommands, with their arguments already parsed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/status.h"
#include "placement/trace_sim.h"
#include "placement/usage.h"
#include "tierline/tierline.hpp"
#include "tools/pack/recipe.h"
#include "tools/synth/flash_next.h"

namespace tierline {

struct InspectArguments {
  std::string model;
  std::string table;
  bool weights = false;
};
absl::Status Inspect(const InspectArguments& arguments, bool json);

struct SynthArguments {
  Build build = Build::kMach2;
  FlashNextSize size;
  std::string like_trace;
  uint64_t seed = 1;
  std::string output;
};
absl::Status Synth(SynthArguments arguments, bool json);

absl::Status Pack(const PackSettings& settings, bool json);

struct ReplayArguments {
  std::string model;
  api::Settings settings = {{"vram", "auto"}};
  std::optional<int64_t> tokens;
  int64_t prompt = 0;
  int64_t context = 0;
  std::string trace;
  std::string record;
  std::string hot_set;
  std::string timeline;
  uint64_t seed = 1;
};
absl::Status Replay(const ReplayArguments& arguments, bool json);

struct ScenarioArguments {
  api::Settings settings = {{"vram", "auto"}};
  std::string gpu;
  std::string cpu;
  std::string drive;
  Usage usage;
  std::string draft;
  int draft_tokens = Draft().tokens;
  double draft_accepted = Draft().accepted;
  std::string trace;
};

struct PlanArguments {
  std::string model;
  ScenarioArguments scenario = {.usage = {.context = 4096}};
  std::optional<int64_t> prompt;
  std::string output;
};
absl::Status PlanCommand(const PlanArguments& arguments, bool json);

struct SimArguments {
  std::vector<std::string> models;  // Without any, a policy alone runs on the trace.
  ScenarioArguments scenario;
  int64_t prompt = 0;
  std::optional<int64_t> tokens;
  uint64_t seed = 1;
  bool sweep = false;
  std::string html;
  double pool = 0.25;
  PolicyChoice policy = PolicyChoice::kDefault;
};
absl::Status Sim(const SimArguments& arguments, bool json);

struct ServeArguments {
  std::string model;
  ScenarioArguments scenario = {.usage = {.context = 8192, .sequences = 4}};
  std::string host;
  std::string plugin;
  std::vector<std::string> host_options;
  int port = 8080;
  std::string stats;
  bool always = false;
  bool dry_run = false;
};
absl::Status Serve(ServeArguments arguments, bool json);

struct BenchArguments {
  std::string model;  // To time cold reads from.
  api::Settings settings = {{"vram", "auto"}};
  std::string only;
  std::string output;
  std::vector<int> tokens = {1, 8, 64};
  bool all_shapes = false;
};
absl::Status Bench(const BenchArguments& arguments, bool json);

absl::Status Doctor(const std::string& model, bool json);

}  // namespace tierline
