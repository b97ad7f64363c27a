// Output for people and for programs. Results go to stdout, and progress to stderr.
#pragma once

#include <string>
#include <vector>

#include "io/json_file.h"
#include "io/stopwatch.h"

namespace tierline {

inline double Ratio(int64_t part, int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

void PrintJson(const Json& json);

// The first row is the heading. The first `text_columns` are aligned left, and the rest right.
using Table = std::vector<std::vector<std::string>>;
void PrintTable(const Table& table, size_t text_columns = 1);

// One line that rewrites itself on a terminal, and a line now and then in a log.
class ProgressLine {
 public:
  explicit ProgressLine(std::string label) : label_(std::move(label)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void Update(int64_t done, int64_t total);

 private:
  std::string label_;
  Stopwatch since_shown_;
  bool needs_clearing_ = false;
};

}  // namespace tierline
