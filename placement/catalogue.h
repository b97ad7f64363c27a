// Common parts by name, and the rates to expect of them. docs/planning.md has the sources.
#pragma once

#include <span>
#include <string_view>

#include "io/status.h"
#include "placement/hardware.h"
#include "placement/machine.h"

namespace tierline {

// What turns a maker's figures into real rates. All six are fitted to published runs, by
// tests/placement/published_runs_test.cc.
struct Fitted {
  double vram_share = 0.41;  // Of the rated bandwidth, as are the next two.
  double ram_share = 0.7;
  double drive_share = 0.5;
  double core_share = 1;  // Of a kernel's rate on one core, when all cores run it.
  double gpu_layer_seconds = 59e-6;
  double handoff_seconds = 178e-6;
};

struct GpuSpec {
  GpuRates Rates(const Fitted& fitted = {}) const;

  std::string_view name;
  int vram_gib;
  double gb_s;
  double tflops;  // F32.
  double link_gb_s;
};

struct CpuSpec {
  CpuRates Rates(const Fitted& fitted = {}) const;

  std::string_view name;
  int cores;  // Fast ones.
  double boost_ghz;
  double ram_gb_s;  // With the fastest RAM that the maker lists.
  Isa isa;
};

struct DriveSpec {
  DriveRates Rates(const Fitted& fitted = {}) const;

  std::string_view name;
  double gb_s;
  double reads_per_second;
};

// Names match without regard to case, spaces and a maker's name in front.
absl::StatusOr<GpuSpec> FindGpu(std::string_view name);
absl::StatusOr<CpuSpec> FindCpu(std::string_view name);
absl::StatusOr<DriveSpec> FindDrive(std::string_view name);
// The common card that is nearest in size.
GpuSpec TypicalGpu(int64_t vram_bytes);
// The catalogue's card of that name, or a typical one under it.
GpuRates GpuLike(std::string_view name, int64_t vram_bytes);

// A desktop without a GPU.
Hardware TypicalHardware();
// This machine, as far as can be told without timing it.
Hardware UnmeasuredHardware(const Machine& machine);
// As measured on a Zen 5 core for AVX-512, and on a Zen 3 core otherwise, times `speed`.
KernelRates TypicalKernels(Isa isa, double speed);

}  // namespace tierline
