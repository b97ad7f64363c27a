// The best plan's speed along a budget or the context, and where its placement changes.
#pragma once

#include "tools/command/scenario.h"
#include "tools/command/terminal.h"

namespace tierline {

// Lists of points under "vram", "ram" and "ctx". One that does not fit has no speeds.
Json Sweeps(const Scenario& scenario);

}  // namespace tierline
