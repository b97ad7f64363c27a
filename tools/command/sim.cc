#include "tools/command/commands.h"
#include "tools/command/terminal.h"

namespace tierline {

absl::Status Sim(const SimArguments& arguments, bool json) {
  TIERLINE_ASSIGN(const Trace trace, Trace::Read(arguments.trace));
  const TraceCounts counts = SimulateTrace(trace, arguments.pool, arguments.policy);
  const double rate = static_cast<double>(counts.misses) / static_cast<double>(counts.accesses);
  if (json) {
    PrintJson({{"slots", counts.slots},
               {"accesses", counts.accesses},
               {"misses", counts.misses},
               {"miss_rate", rate}});
  } else {
    absl::PrintF(
        "With room for %d of %d experts, %d of %d accesses missed: %.1f%%.\n"
        "The first %d of the %d tokens only warmed the pool.\n",
        counts.slots, trace.layers * trace.experts, counts.misses, counts.accesses, 100 * rate,
        trace.tokens / 3, trace.tokens);
  }
  return absl::OkStatus();
}

}  // namespace tierline
