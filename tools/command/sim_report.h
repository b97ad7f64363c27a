// A simulated run as JSON, and as tables.
#pragma once

#include "placement/simulator.h"
#include "tools/command/terminal.h"

namespace tierline {

Json SimReport(const SimResult& result, bool has_gpu);

// Each takes one model's report: a plan's, with the above and any sweeps added.
Table RunTable(const Json& report);
Table FootprintTable(const Json& report);
Table SweepTable(const Json& report, const std::string& along);
Table ComparisonTable(const Json& reports);

void PrintSim(const Json& reports);

}  // namespace tierline
