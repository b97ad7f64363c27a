#include "tools/command/this_machine.h"

#include "io/environment.h"

namespace tierline {

std::filesystem::path ProfilePath() { return CacheFolder() / "tierline/machine.json"; }

std::optional<MachineFile> RememberedProfile(const Machine& machine) {
  auto profile = MachineFile::Read(ProfilePath());
  if (!profile.ok()) return std::nullopt;
  const CpuRates& cpu = profile->hardware.cpu;
  if (cpu.name != machine.cpu_name || cpu.isa != machine.isa || cpu.cores < machine.cores)
    return std::nullopt;
  return *std::move(profile);
}

}  // namespace tierline
