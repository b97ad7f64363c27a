// A model's headers, from wherever its name leads.
#pragma once

#include <string>

#include "io/manifest.h"

namespace tierline {

struct NamedModel {
  enum class Origin : uint8_t { kLocal, kRemote, kBuiltIn };

  // A path, a URL, a Hugging Face name, or mach2, gyro-s or gyro-m. `table` may be empty.
  static absl::StatusOr<NamedModel> Open(const std::string& name, const std::string& table = "");

  std::string name;  // Fit to show: printable, and without a URL's password or query.
  Origin origin;
  Manifest manifest;
};

}  // namespace tierline
