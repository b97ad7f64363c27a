#include "io/status.h"

#include <absl/strings/escaping.h>

#include <cerrno>
#include <system_error>

namespace tierline {

absl::Status SystemError(int error_number, std::string_view what) {
  const std::string message =
      Message("%s: %s", what, std::generic_category().message(error_number));
  if (error_number == ENOMEM) return absl::ResourceExhaustedError(message);
  return error_number == ENOENT ? absl::NotFoundError(message) : absl::AbortedError(message);
}

absl::Status WithContext(std::string_view context, const absl::Status& status) {
  return status.ok() ? status
                     : absl::Status(status.code(), Message("%s: %s", context, status.message()));
}

std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::CHexEscape(std::string(text.substr(0, kLongest))) +
         (text.size() > kLongest ? "..." : "");
}

}  // namespace tierline
