#include "placement/hardware.h"

#include <algorithm>
#include <cmath>

namespace tierline {

double KernelRate::SecondsPerWeight(double tokens) const {
  if (tokens >= 64) return 1e-9 * tokens / many;
  if (tokens >= 8) return 1e-9 * std::lerp(8 / eight, 64 / many, (tokens - 8) / 56);
  return 1e-9 * std::lerp(1 / one, 8 / eight, std::max(tokens - 1, 0.0) / 7);
}

const KernelRate& RateOf(const KernelRates& rates, const std::string& name) {
  const auto found = rates.find(name);
  return found != rates.end() ? found->second : rates.at(kOtherKernel);
}

std::string KernelName(const Codec& codec, bool has_unpacked_form, bool unpacked) {
  // Mach-2's experts have that form only where their states have no hash.
  const bool by_table = codec.max_rate > 0 && has_unpacked_form;
  return std::string(codec.name) + (by_table ? " table" : "") + (unpacked ? " unpacked" : "");
}

double CpuRates::CoresAt(int threads) const {
  const int used = std::min(threads, cores);
  return used <= 1 ? 1 : std::lerp(1.0, cores * scaling, (used - 1.0) / (cores - 1));
}

double CpuRates::BytesPerSecondAt(int threads) const {
  return std::min(std::min(threads, cores) * core_bytes_per_second, bytes_per_second);
}

}  // namespace tierline
