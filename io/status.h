// Errors are absl::Status values whose messages are fit to show to a person.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#define TIERLINE_TRY(expression)                                      \
  do {                                                                \
    if (absl::Status tried = (expression); !tried.ok()) return tried; \
  } while (false)

#define TIERLINE_JOIN_(a, b) a##b
#define TIERLINE_JOIN(a, b) TIERLINE_JOIN_(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TIERLINE_ASSIGN_(result, target, expression) \
  auto result = (expression);                        \
  if (!result.ok()) return result.status();          \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define TIERLINE_ASSIGN(target, expression) \
  TIERLINE_ASSIGN_(TIERLINE_JOIN(result_, __LINE__), target, expression)

namespace tierline {

// The caller asked for something that makes no sense.
template <class... Args>
absl::Status BadArgument(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// A file is damaged, or is not what it should be.
template <class... Args>
absl::Status BadFile(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::DataLossError(absl::StrFormat(format, args...));
}

// The input is sound, but Tierline does not implement it.
template <class... Args>
absl::Status Unsupported(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::UnimplementedError(absl::StrFormat(format, args...));
}

template <class... Args>
absl::Status OverBudget(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::ResourceExhaustedError(absl::StrFormat(format, args...));
}

// The operating system refused.
absl::Status SystemError(int error_number, std::string_view what);

absl::Status WithContext(std::string_view context, const absl::Status& status);

// Text from a file, shortened and with every byte outside printable ASCII escaped.
std::string Printable(std::string_view text);

}  // namespace tierline
