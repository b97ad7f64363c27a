// Plans and machine files, through to the plan that a model makes of them.
#include "io/sizes.h"
#include "placement/planner.h"
#include "tests/fuzz/fuzz_target.h"

namespace tierline {

std::vector<std::string> FuzzSeeds() {
  const std::filesystem::path data = std::filesystem::path(__FILE__).parent_path() / "../data";
  return {ReadFile(data / "plan-v1.json"), ReadFile(data / "machine-v1.json"),
          R"({"ram": "64G", "gpu": "rtx4090", "cpu": {"like": "5900x", "isa": "avx2"},)"
          R"( "drives": {"/": {"gb_s": 3}}})",
          R"({"format": "tierline-plan", "version": 1, "model": {"layout": "0"}, "choices": {},)"
          R"( "options": {"ram": "1G", "host-ram": 5, "kv-ram": "16M", "vram": "1G+auto",)"
          R"( "host-vram": "1M", "kv-vram": "2 MiB", "pin": ["table=ram", "expert=nvme"]}})"};
}

void Fuzz(std::string_view input) {
  static const Manifest kModel = Manifest::Open(SmallestModelPath()).value();
  static const Planner kPlanner(kModel, {Isa::kScalar});
  const char* path = FileOf(input);
  if (Options options; options.Set("plan", path).ok()) {
    PlanRequest request = options.RequestFor({.ram_available = kGiB});
    for (const auto& bytes : options.vram_bytes) request.vram_bytes.push_back(bytes.value_or(kGiB));
    request.choices = options.plan->choices;
    const auto plan = Plan::Make(kPlanner.footprints(), request);
    Require(!plan.ok() || plan->total_bytes() <= request.ram_bytes, "a plan keeps its budget");
  }
  if (const auto machine = MachineFile::Read(path); machine.ok()) {
    PlanRequest request{.ram_bytes = kGiB, .threads = machine->hardware.cpu.cores};
    if (machine->hardware.gpu.vram_bytes > 0) request.vram_bytes = {kGiB};
    const auto outlook = kPlanner.Evaluate(request, {}, machine->hardware, {});
    Require(!outlook.ok() || outlook->decode_tok_s() >= 0, "the predicted speed is a number");
  }
}

}  // namespace tierline
