// Routing traces, through the simulator, and hot sets, through a warm start.
#include "placement/locality.h"
#include "placement/trace_sim.h"
#include "tests/fuzz/fuzz_target.h"

namespace tierline {
namespace {

const Host& RoutedModel() {
  static const Host kHost({{"ram", "least"}, {"threads", "1"}}, SmallestModelPath());
  return kHost;
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const TempFolder folder;
  Require(RoutedModel().Lease(0, {1, 2}).ok() &&
              tierline_save_hot_set(RoutedModel().model(), (folder / "hot").c_str()) == nullptr &&
              Trace{4, 2, 5, 1, {0, 1, 2, 3, 4, 0, 1, 1}}.Write(folder / "trace").ok(),
          "the seeds can be saved");
  return {ReadFile(folder / "hot"), ReadFile(folder / "trace"),
          std::string(kLengthMark) +
              R"({"__metadata__":{"n_experts":"300"},)"
              R"("tokens":{"dtype":"I32","shape":[2],"data_offsets":[0,8]},)"
              R"("experts":{"dtype":"U16","shape":[2,2,2],"data_offsets":[8,24]}})" +
              "\n" + std::string(200, '\1')};
}

void Fuzz(std::string_view input) {
  const char* path = FileOf(WithLengths(input));
  ToStatus(tierline_warm_start(RoutedModel().model(), path)).IgnoreError();
  const auto trace = Trace::Read(path);
  if (!trace.ok()) return;
  for (const auto policy : {PolicyChoice::kDefault, PolicyChoice::kLru, PolicyChoice::kOptimal}) {
    const TraceCounts counts = SimulateTrace(*trace, 0.25, policy);
    Require(counts.misses <= counts.accesses, "only accesses miss");
  }
  const double missed = Locality(*trace).Missed(0.25, 1, 1);
  Require(missed >= 0 && missed <= 1, "a share of the experts is missed");
}

}  // namespace tierline
