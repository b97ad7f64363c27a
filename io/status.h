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

// absl::StrFormat allocates in a destructor, and so would end a process that is out of memory.
template <class... Args>
std::string Message(const absl::FormatSpec<Args...>& format, const Args&... args) {
  std::string text(absl::SNPrintF(nullptr, 0, format, args...), '\0');
  absl::SNPrintF(text.data(), text.size() + 1, format, args...);
  return text;
}

// The caller asked for something that makes no sense.
template <class... Args>
absl::Status BadArgument(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(Message(format, args...));
}

// A file is damaged, or is not what it should be.
template <class... Args>
absl::Status BadFile(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::DataLossError(Message(format, args...));
}

// The input is sound, but Tierline does not implement it.
template <class... Args>
absl::Status Unsupported(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::UnimplementedError(Message(format, args...));
}

template <class... Args>
absl::Status OverBudget(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::ResourceExhaustedError(Message(format, args...));
}

// The operating system refused.
absl::Status SystemError(int error_number, std::string_view what);

absl::Status WithContext(std::string_view context, const absl::Status& status);

// Text from a file, shortened and with every byte outside printable ASCII escaped.
std::string Printable(std::string_view text);

}  // namespace tierline
