#include "placement/locality.h"

#include <algorithm>
#include <cmath>

#include "placement/routing.h"

namespace tierline {
namespace {

constexpr int64_t kLongestRun = 1024;

}  // namespace

Locality Locality::Generated(int experts, int top_k) {
  // Only the ratio matters much, and a large model would take long to generate.
  const double scale = std::min({1.0, 16.0 / top_k, 1024.0 / experts});
  const int chosen = std::max(static_cast<int>(std::lround(top_k * scale)), 1);
  return Locality(
      GenerateTrace(2 * kLongestRun, 2, std::min(chosen * experts / top_k, UINT16_MAX), chosen));
}

// A token adds to a run those of its experts whose last use came before the run.
Locality::Locality(const Trace& trace) {
  const int64_t longest = std::min(trace.tokens / 2, kLongestRun);
  std::vector<double> by_gap(longest + 2);
  for (int layer = 0; layer < trace.layers; ++layer) {
    std::vector<int64_t> last_use(trace.experts, -longest - 1);
    for (int64_t token = 0; token < trace.tokens; ++token) {
      for (const uint16_t expert : trace.Chosen(token, layer)) {
        const int64_t gap = token - std::exchange(last_use[expert], token);
        if (token >= longest) ++by_gap[std::min(gap, longest + 1)];
      }
    }
  }
  const double unit =
      1 / static_cast<double>((trace.tokens - longest) * trace.layers) / trace.experts;
  double added = static_cast<double>(trace.top_k) / trace.experts;
  used_ = {0};
  for (int64_t run = 0; run <= longest; ++run) {
    added = std::max(added - by_gap[run] * unit, 0.0);
    used_.push_back(std::min(used_.back() + added, 1.0));
  }
}

double Locality::UsedByOne(double tokens) const {
  const auto last = static_cast<double>(used_.size() - 1);
  if (tokens < last) {
    const auto whole = static_cast<size_t>(tokens);
    return std::lerp(used_[whole], used_[whole + 1], tokens - static_cast<double>(whole));
  }
  // The experts that are left go on turning up at the rate at which they last did.
  const double left = 1 - used_.back();
  const double rate = (used_.back() - used_[used_.size() - 2]) / std::max(left, 1e-9);
  return 1 - left * std::exp(-rate * (tokens - last));
}

// Sequences are taken to be unrelated.
double Locality::Used(double tokens, int sequences) const {
  return 1 - std::pow(1 - UsedByOne(tokens), sequences);
}

double Locality::Missed(double cached, double tokens, int sequences) const {
  if (cached >= 1) return 0;
  const double of_one = 1 - std::pow(1 - cached, 1.0 / sequences);
  double shorter = 0;
  double longer = 1 << 20;
  for (int step = 0; step < 32; ++step) {
    const double middle = (shorter + longer) / 2;
    (UsedByOne(middle) < of_one ? shorter : longer) = middle;
  }
  return Used(shorter + tokens, sequences) - Used(shorter, sequences);
}

}  // namespace tierline
