// How fast a machine's parts are: the rates that work really gets, in bytes and seconds.
#pragma once

#include <map>
#include <string>

#include "kernels/codec.h"

namespace tierline {

// In GMAC/s, for calls of 1, 8 and 64 tokens.
struct KernelRate {
  double SecondsPerWeight(double tokens) const;
  KernelRate Times(double factor) const { return {one * factor, eight * factor, many * factor}; }
  bool operator==(const KernelRate&) const = default;

  double one = 1;
  double eight = 1;
  double many = 1;
};

// By KernelName. kOtherKernel is always there.
using KernelRates = std::map<std::string, KernelRate>;
inline constexpr const char* kOtherKernel = "other";
inline constexpr const char* kExactKernel = "exact";
const KernelRate& RateOf(const KernelRates& rates, const std::string& name);
std::string KernelName(const Codec& codec, bool has_unpacked_form, bool unpacked);

struct CpuRates {
  // The last core brings less than the first.
  double CoresAt(int threads) const;
  double BytesPerSecondAt(int threads) const;

  std::string name;
  bool measured = false;
  Isa isa = Isa::kAvx2;
  int cores = 1;
  double scaling = 1;           // All cores together, over as many times one.
  double bytes_per_second = 0;  // From RAM, on all cores.
  double core_bytes_per_second = 0;
  KernelRates kernels;  // On one core.
};

struct GpuRates {
  std::string name;
  bool measured = false;
  int64_t vram_bytes = 0;  // 0 if there is no GPU.
  double bytes_per_second = 0;
  double link_bytes_per_second = 0;
  double layer_seconds = 0;  // Launches, and the host's small kernels.
  double handoff_seconds = 0;
  KernelRates kernels;
};

struct DriveRates {
  static constexpr int64_t kLargeReadBytes = 320 << 10;  // A third of a Mach-2 expert.

  std::string name;
  bool measured = false;
  double bytes_per_second = 0;  // In bursts of large reads, as a layer makes them.
  double reads_per_second = 0;  // Of one page.
  double latency_seconds = 0;   // What a lone expert takes beyond its bytes.
  double read_cpu_seconds = 0;  // What each read takes from the thread that starts it.
};

struct Hardware {
  int64_t ram_bytes = 0;  // 0 if it is not stated.
  CpuRates cpu;
  GpuRates gpu;
  DriveRates drive;
};

}  // namespace tierline
