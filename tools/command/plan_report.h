// A plan as JSON. The terminal and the page both show this.
#pragma once

#include "tools/command/scenario.h"
#include "tools/command/terminal.h"

namespace tierline {

// Holds a plan file's fields too.
Json PlanReport(const Scenario& scenario, const Outlook& outlook);
// Of budgets that cannot work: what is short, and the least that would do.
Json RefusalReport(const Scenario& scenario, const absl::Status& refusal);

// By class, the tiers that hold it, as in "VRAM and drive".
std::map<std::string, std::string> HomesOf(const Scenario& scenario, const Outlook& outlook);

}  // namespace tierline
