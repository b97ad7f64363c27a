#include "tools/command/terminal.h"

#include <absl/strings/ascii.h>
#include <unistd.h>

#include <algorithm>

namespace tierline {

void PrintJson(const Json& json) { absl::PrintF("%s", JsonText(json)); }

void PrintTable(const Table& table, size_t text_columns) {
  std::vector<int> widths;
  for (const auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
  }
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&line, "%*s  ", i < text_columns ? -widths[i] : widths[i], row[i]);
    absl::PrintF("%s\n", absl::StripTrailingAsciiWhitespace(line));
  }
}

ProgressLine::~ProgressLine() {
  if (needs_clearing_) absl::FPrintF(stderr, "\r\033[K");
}

void ProgressLine::Update(int64_t done, int64_t total) {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  if (since_shown_.seconds() < (terminal ? 0.25 : 15)) return;
  since_shown_ = {};
  needs_clearing_ = terminal;
  absl::FPrintF(stderr, "%s: %d%%%c", label_, 100 * done / total, terminal ? '\r' : '\n');
}

}  // namespace tierline
