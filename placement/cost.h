// The cost model: how long a forward pass takes, given what it does where.
#pragma once

#include <array>
#include <vector>

#include "placement/hardware.h"
#include "placement/plan_request.h"

namespace tierline {

// Products that are alike. The GPU runs those in VRAM, and the CPU the others.
struct MatrixWork {
  Tier tier = Tier::kRam;
  double weights = 0;
  double bytes = 0;
  double tokens = 1;
  KernelRate rate;
  double calls = 0;
};

// Layers whose experts are alike. Counts are for one layer in one pass.
struct ExpertWork {
  enum class Misses : uint8_t { kNone, kOnCpu, kUploaded, kSplit };

  double layers = 1;
  double weights = 0;  // Of one expert, as are the next two.
  double bytes = 0;
  double reads = 3;
  KernelRate cpu_rate;
  KernelRate gpu_rate;
  double used = 0;
  double tokens_each = 1;
  Misses vram_misses_go = Misses::kOnCpu;  // kNone if all are resident there.
  double vram_misses = 0;                  // All that are used, if the CPU runs the layer.
  double ram_misses = 0;
  bool counted = false;    // The misses are what happened, and not averages.
  bool hits_wait = false;  // For the misses, as in engines that read first and compute after.
};

// Bytes that the pass must wait for.
struct Transfer {
  double upload_bytes = 0;
  double read_bytes = 0;
  double reads = 0;
  double rounds = 0;
};

struct Pass {
  int threads = 1;
  double gpu_layers = 0;  // Above 0 if the host computes on a GPU.
  std::vector<MatrixWork> matrices;
  std::vector<ExpertWork> experts;
  Transfer transfer;
};

enum class Limit : uint8_t { kGpu, kLaunches, kCpu, kRam, kLink, kDrive };
inline constexpr std::array kAllLimits = {Limit::kGpu, Limit::kLaunches, Limit::kCpu,
                                          Limit::kRam, Limit::kLink,     Limit::kDrive};
std::string_view LimitName(Limit limit);

struct PassTime {
  double& operator[](Limit limit) { return seconds[static_cast<size_t>(limit)]; }
  double operator[](Limit limit) const { return seconds[static_cast<size_t>(limit)]; }
  void Add(const PassTime& other, double times = 1);
  double total() const;
  Limit bottleneck() const;
  // What the busiest tier needs just to move its bytes.
  double least(const Hardware& hardware) const;

  // Each moment counts for what the pass was waiting on.
  std::array<double, kAllLimits.size()> seconds{};
  double vram_bytes = 0;
  double ram_bytes = 0;
  double upload_bytes = 0;
  double read_bytes = 0;
};

PassTime TimeOf(const Pass& pass, const Hardware& hardware);

}  // namespace tierline
