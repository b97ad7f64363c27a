// Output for people and for programs. Results go to stdout, and progress to stderr.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "io/status.h"
#include "io/stopwatch.h"

namespace tierline {

using Json = nlohmann::ordered_json;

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
