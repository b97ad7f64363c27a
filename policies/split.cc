#include "policies/split.h"

#include <algorithm>
#include <numeric>

namespace tierline {

void SplitRates::LearnCpu(double work, double seconds) {
  const double sample = seconds / work;
  // A descheduled thread says little about the next call.
  cpu_weight =
      cpu_weight == 0 ? sample : cpu_weight + (std::min(sample, 2 * cpu_weight) - cpu_weight) / 8;
}

double ReusesOfUpload(bool in_free_room, bool may_evict, double uses_per_token) {
  // The tokens over which an upload must pay for itself.
  constexpr double kHorizonTokens = 16;
  // Free room costs nothing, so filling it is worth any upload.
  constexpr double kReusesInFreeRoom = 1e6;
  return in_free_room ? kReusesInFreeRoom : may_evict ? kHorizonTokens * uses_per_token : 0;
}

double CpuWork(const Miss& miss) {
  constexpr double kFurtherToken = 0.4;
  return static_cast<double>(miss.weights) * (1 + kFurtherToken * (miss.tokens - 1));
}

std::vector<bool> ChooseUploads(std::span<const Miss> misses, const SplitRates& rates) {
  // The CPU's rate can only be learnt by giving it something to run.
  if (rates.cpu_weight == 0) return std::vector<bool>(misses.size());
  const auto later_work = [](const Miss& miss) {
    return miss.reuses * static_cast<double>(miss.weights);
  };
  std::vector<size_t> order(misses.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
    return (CpuWork(misses[i]) + later_work(misses[i])) / static_cast<double>(misses[i].bytes);
  });

  double cpu_work = 0;
  for (const Miss& miss : misses) cpu_work += CpuWork(miss);
  double gpu_seconds = rates.gpu_pass;
  double saved = 0;
  const auto cost = [&](size_t uploads) {
    const double cpu = uploads < misses.size() ? rates.handoff + cpu_work * rates.cpu_weight : 0;
    return std::max(gpu_seconds, cpu) - saved;
  };
  size_t best = 0;
  double least = cost(0);
  for (size_t uploads = 1; uploads <= misses.size(); ++uploads) {
    const Miss& miss = misses[order[uploads - 1]];
    cpu_work -= CpuWork(miss);
    gpu_seconds += static_cast<double>(miss.bytes) * rates.upload_byte;
    saved += later_work(miss) * rates.cpu_weight;
    if (cost(uploads) <= least) {
      least = cost(uploads);
      best = uploads;
    }
  }

  std::vector<bool> uploaded(misses.size());
  for (size_t i = 0; i < best; ++i) uploaded[order[i]] = true;
  return uploaded;
}

}  // namespace tierline
