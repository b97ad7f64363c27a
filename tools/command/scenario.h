// A model on a machine under a use: what `plan` and `sim` start from.
#pragma once

#include <memory>

#include "placement/planner.h"
#include "runtime/options.h"
#include "tools/command/commands.h"
#include "tools/command/named_model.h"

namespace tierline {

// What the planner can be asked about again with a change.
struct Setting {
  // With a common card, if there is none yet.
  Setting WithVram(int64_t bytes) const;

  Hardware hardware;
  PlanRequest request;
  Usage usage;
  std::optional<int64_t> host_vram_bytes;  // If the user gave it.
  int64_t driver_bytes = 0;                // Of RAM, for each GPU.
};

struct Scenario {
  // `prompt` is 0 if none was given. Room is set aside for what `replay` needs to run it.
  static absl::StatusOr<std::unique_ptr<Scenario>> Make(const std::string& model,
                                                        const ScenarioArguments& arguments,
                                                        int64_t prompt);

  absl::StatusOr<Outlook> Best(const Setting& of) const {
    return planner->Best(of.request, of.usage, of.hardware);
  }

  Options options;  // As the user gave them.
  NamedModel model;
  std::optional<Trace> trace;
  Setting setting;
  bool threads_given = false;
  std::optional<Planner> planner;
  std::vector<std::string> notes;  // What a reader of the plan should know.
};

}  // namespace tierline
