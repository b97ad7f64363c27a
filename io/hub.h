// Models by URL or by Hugging Face name.
#pragma once

#include <string>

#include "io/container.h"

namespace tierline {

struct Hub {
  // From HF_ENDPOINT, and HF_TOKEN or the file that `hf auth login` writes.
  static Hub FromEnvironment();

  // A URL, or OWNER/REPOSITORY[:BUILD] where no local path could be meant.
  static bool IsRemote(const std::string& name);
  // Reads only headers. The token goes to the endpoint and nowhere else.
  absl::StatusOr<Container> Open(const std::string& name) const;

  std::string endpoint;
  std::string token;
};

}  // namespace tierline
