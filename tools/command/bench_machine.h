// The rates that the cost model needs, beyond those of the kernels on one core.
#pragma once

#include <absl/functional/function_ref.h>

#include "io/reader.h"
#include "placement/hardware.h"
#include "placement/machine.h"
#include "runtime/device.h"

namespace tierline {

// Steps a second: the median of five short runs.
double Rate(absl::FunctionRef<void()> step);

// Fills in RAM's rate on all cores, and how the kernels scale to them.
void MeasureAllCores(const Topology& topology, const Arena& pool, CpuRates& cpu);

// Reads the largest file of a model, or one that it writes in a folder and removes.
absl::StatusOr<DriveRates> MeasureDrive(const std::string& model, const std::string& folder,
                                        IoMethod io, const Arena& pool);

}  // namespace tierline
