// Simulated runs as one page that loads nothing and runs no script.
#pragma once

#include "tools/command/terminal.h"

namespace tierline {

inline constexpr std::string_view kPageMark = R"(<meta name="generator" content="tierline">)";

std::string SimPage(const Json& reports);

}  // namespace tierline
