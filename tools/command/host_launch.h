// The command line and the environment that start llama-server under a plan.
#pragma once

#include <map>

#include "tools/command/host_options.h"
#include "tools/command/serve_plan.h"

namespace tierline {

struct HostLaunch {
  // `host_model` is the file that the host opens.
  static HostLaunch For(const ServeArguments& arguments, const HostOptions& given,
                        const Scenario& scenario, const ServePlan& plan,
                        const std::string& host_model);

  // Turns this process into the host, so that signals and the exit status are the host's own.
  absl::Status Become() const;

  std::vector<std::string> words;
  std::map<std::string, std::string> environment;
};

// Whether the host lists this device.
bool HostHasDevice(const std::string& host, const std::string& device);
std::string HostDevice(const Options& options);

}  // namespace tierline
