// The command drives the library through its public API, like any host.
#pragma once

#include "io/status.h"
#include "runtime/options.h"
#include "tierline/tierline.hpp"

namespace tierline {

inline absl::Status ToStatus(api::Error error) {
  return error ? absl::UnknownError(tierline_error_message(error.get())) : absl::OkStatus();
}
inline absl::Status ToStatus(tierline_error* error) { return ToStatus(api::Error(error)); }

inline absl::StatusOr<Options> OptionsFrom(const api::Settings& settings) {
  Options options;
  for (const auto& [key, value] : settings) TIERLINE_TRY(options.Set(key, value));
  return options;
}

}  // namespace tierline
