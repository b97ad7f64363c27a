// A plan's report in words and tables, for the terminal and the page.
#pragma once

#include "tools/command/terminal.h"

namespace tierline {

std::string Speed(double tokens_per_second);
std::string MachineLine(const Json& report);
std::string UsageLine(const Json& report);
// "41 tok/s (27 to 60)", for "decode" or "prefill".
std::string SpeedWithRange(const Json& report, const std::string& phase);
std::string Bottleneck(const Json& report, const std::string& phase);
Table LedgerTable(const Json& report);

void PrintPlan(const Json& report);

}  // namespace tierline
