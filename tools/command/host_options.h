// The options that a user passes through to llama-server, as far as they bear on a plan.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/status.h"

namespace tierline {

class HostOptions {
 public:
  // Also looks at the host's variables in the environment.
  explicit HostOptions(const std::vector<std::string>& words);

  // These take an option's longest name.
  std::optional<std::string> Text(const std::string& name) const;
  absl::StatusOr<int64_t> Count(const std::string& name, int64_t otherwise, int64_t least,
                                int64_t most) const;
  // Names each option that would defeat tiering, with the reason.
  absl::Status CheckAllowsTiering() const;

 private:
  struct Given {
    std::string as_typed;
    std::string value;
  };
  std::map<std::string, Given> given_;
};

}  // namespace tierline
