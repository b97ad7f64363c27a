#include <csignal>

#include "io/sizes.h"
#include "io/trace.h"
#include "tools/command/commands.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// A mistyped output must not cost anyone a download.
absl::Status CheckReplaceable(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!exists(path, ignored) || (is_regular_file(path, ignored) && is_empty(path, ignored)))
    return absl::OkStatus();
  const auto existing = OpenContainer(path);
  if (existing.ok() && existing->metadata.Find(kSyntheticKey) != nullptr) return absl::OkStatus();
  return absl::AlreadyExistsError(
      path.string() + " exists and is not a synthetic model; remove it, or choose another name");
}

}  // namespace

absl::Status Synth(SynthArguments arguments, bool json) {
  FlashNextSize& size = arguments.size;
  if (!arguments.like_trace.empty()) {
    TIERLINE_ASSIGN(const Trace trace, Trace::Read(arguments.like_trace));
    if (trace.layers > kMostSynthLayers || trace.experts > kMostSynthExperts) {
      return Unsupported("the trace has more than %d layers or %d experts", kMostSynthLayers,
                         kMostSynthExperts);
    }
    size.layers = trace.layers;
    size.experts = trace.experts;
    size.top_k = trace.top_k;
  }
  TIERLINE_TRY(CheckReplaceable(arguments.output));

  // Stopping by way of an error removes the half-written file.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, [](int) { interrupted = 1; }) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  const Blueprint blueprint = FlashNextBlueprint(arguments.build, size, arguments.seed);
  {
    ProgressLine line("writing " + arguments.output);
    TIERLINE_TRY(WriteRandomModel(
        blueprint, arguments.seed, arguments.output, [&](int64_t done, int64_t total) {
          line.Update(done, total);
          return interrupted != 0 ? absl::CancelledError("interrupted; nothing was written")
                                  : absl::OkStatus();
        }));
  }
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(arguments.output));
  const size_t tensors = blueprint.Tensors().size();
  if (json) {
    PrintJson(
        {{"file", arguments.output}, {"bytes", bytes}, {"tensors", tensors}, {"synthetic", true}});
  } else {
    absl::PrintF("%s: %s of random weights; %d layers of %d experts, %d tensors, %d table rows\n",
                 arguments.output, FormatSize(bytes), size.layers, size.experts, tensors,
                 size.table_rows);
  }
  return absl::OkStatus();
}

}  // namespace tierline
