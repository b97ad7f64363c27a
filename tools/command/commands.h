// The subcommands, with their arguments already parsed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/status.h"
#include "placement/trace_sim.h"
#include "tierline/tierline.hpp"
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

struct SimArguments {
  std::string trace;
  double pool = 0.25;
  PolicyChoice policy = PolicyChoice::kDefault;
};
absl::Status Sim(const SimArguments& arguments, bool json);

struct BenchArguments {
  std::string model;  // To time cold reads from.
  api::Settings settings = {{"vram", "auto"}};
  std::string only;
  std::vector<int> tokens = {1, 8, 64};
  bool all_shapes = false;
};
absl::Status Bench(const BenchArguments& arguments, bool json);

absl::Status Doctor(const std::string& model, bool json);

}  // namespace tierline
