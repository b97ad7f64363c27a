// What `tierline bench` has measured of this machine.
#pragma once

#include <optional>

#include "placement/machine.h"
#include "placement/machine_file.h"

namespace tierline {

std::filesystem::path ProfilePath();
// Nothing if there is no profile that can be read, or if it is another processor's.
std::optional<MachineFile> RememberedProfile(const Machine& machine);

}  // namespace tierline
