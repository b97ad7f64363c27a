#include "placement/simulator.h"

#include <algorithm>

#include "placement/routing.h"

namespace tierline {
namespace {

constexpr int64_t kSamples = 120;

class Simulator {
 public:
  Simulator(const Planner& planner, const Outlook& outlook, const Usage& usage,
            const Hardware& hardware, std::vector<Routing> sequences)
      : manifest_(planner.footprints().manifest),
        outlook_(outlook),
        usage_(usage),
        hardware_(hardware),
        passes_(planner.footprints(), planner.attention(), outlook.plan, hardware),
        caches_(planner.footprints(), outlook.plan),
        sequences_(std::move(sequences)),
        lengths_(sequences_.size()) {
    for (const auto& [number, layer] : manifest_.expert_layers) {
      if (number < planner.attention().layers) layers_.emplace_back(number, ExpertWork());
    }
  }

  // `tokens` of each of `count` sequences, from the `first`.
  SimSpan Run(size_t first, size_t count, int64_t tokens, bool prompt) {
    const int64_t context = std::min(lengths_[first] + (prompt ? tokens / 2 : 1), usage_.context);
    const Batch batch{static_cast<double>(tokens), static_cast<int>(count),
                      static_cast<double>(context), prompt};
    // All passes of decoding differ only in their counts.
    if (prompt || !dense_) {
      dense_ = passes_.Dense(batch);
      for (auto& [number, work] : layers_) work = passes_.LayerWork(number, batch);
    }
    Pass pass = prompt ? *std::exchange(dense_, std::nullopt) : *dense_;
    passes_.AddAttention(batch, outlook_.kv, pass);
    SimSpan span{tokens * static_cast<int64_t>(count)};
    for (int index = 0; index < std::ssize(layers_); ++index) {
      ids_.clear();
      for (size_t sequence = first; sequence < first + count; ++sequence) {
        for (int64_t token = 0; token < tokens; ++token) {
          const auto chosen = sequences_[sequence].ExpertsAt(lengths_[sequence] + token, index);
          ids_.insert(ids_.end(), chosen.begin(), chosen.end());
        }
      }
      const auto& [number, work] = layers_[index];
      caches_.Run(number, ids_, span.tokens, RatesOf(work),
                  [&, alike = &work](const ExpertCounters& chunk) {
                    span.experts.Add(chunk);
                    pass.experts.push_back(chunk.AsWork(*alike));
                  });
    }
    for (size_t sequence = first; sequence < first + count; ++sequence)
      lengths_[sequence] += tokens;
    span.time = TimeOf(pass, hardware_);
    return span;
  }

  SimSample Sample(bool prompt, const SimSpan& span) const {
    const Plan& plan = outlook_.plan;
    const KvPlan& kv = outlook_.kv;
    int64_t kv_bytes = 0;
    for (const int64_t length : lengths_)
      kv_bytes += std::min(length, usage_.context) * kv.bytes_per_token;
    const auto unused = [&](int64_t room) { return std::max<int64_t>(room - kv_bytes, 0); };
    SimSample sample{prompt, span};
    sample.ram_bytes = plan.total_bytes() + plan.request.host_bytes - plan.cache_bytes +
                       caches_.ram_bytes() - unused(kv.ram_bytes);
    for (const GpuPlan& gpu : plan.vram.gpus)
      sample.vram_bytes += gpu.total_bytes() - gpu.cache_bytes;
    if (!plan.vram.gpus.empty())
      sample.vram_bytes +=
          plan.request.host_vram_bytes + caches_.vram_bytes() - unused(kv.vram_bytes);
    sample.spilled_kv_bytes = std::max<int64_t>(kv_bytes - kv.ram_bytes, 0);
    return sample;
  }

 private:
  SplitRates RatesOf(const ExpertWork& work) const {
    if (work.vram_misses_go != ExpertWork::Misses::kSplit) return {};
    const int threads = outlook_.plan.request.threads;
    const double on_cpu =
        std::max(work.cpu_rate.SecondsPerWeight(1) / hardware_.cpu.CoresAt(threads),
                 work.bytes / work.weights / hardware_.cpu.BytesPerSecondAt(threads));
    return {1 / hardware_.gpu.link_bytes_per_second,
            manifest_.experts_used * work.weights * work.gpu_rate.SecondsPerWeight(1),
            hardware_.gpu.handoff_seconds, on_cpu};
  }

  const Manifest& manifest_;
  const Outlook& outlook_;
  const Usage& usage_;
  const Hardware& hardware_;
  Passes passes_;
  SimCaches caches_;
  std::vector<Routing> sequences_;
  std::vector<int64_t> lengths_;
  std::vector<std::pair<int, ExpertWork>> layers_;
  std::optional<Pass> dense_;
  std::vector<int32_t> ids_;
};

// Sequences take equal parts of a trace.
absl::StatusOr<std::vector<Routing>> RoutingOf(const Planner& planner, const Usage& usage,
                                               const SimWorkload& workload) {
  const Manifest& manifest = planner.footprints().manifest;
  std::vector<int> counts;
  for (const auto& [number, layer] : manifest.expert_layers) {
    if (number < planner.attention().layers) counts.push_back(layer.count);
  }
  Random seeds(workload.seed);
  std::vector<Routing> sequences;
  const int64_t length = workload.prompt + workload.tokens;
  if (usage.trace != nullptr) TIERLINE_TRY(CheckTraceHas(*usage.trace, usage.sequences * length));
  for (int sequence = 0; sequence < usage.sequences; ++sequence) {
    TIERLINE_ASSIGN(Routing routing, Routing::Make(counts, manifest.experts_used, usage.trace,
                                                   sequence * length, seeds));
    sequences.push_back(std::move(routing));
  }
  return sequences;
}

}  // namespace

void SimSpan::Add(const SimSpan& other) {
  tokens += other.tokens;
  experts.Add(other.experts);
  time.Add(other.time);
}

absl::StatusOr<SimResult> Simulate(const Planner& planner, const Outlook& outlook,
                                   const Usage& usage, const Hardware& hardware,
                                   const SimWorkload& workload,
                                   absl::FunctionRef<void(int64_t, int64_t)> progress) {
  TIERLINE_ASSIGN(std::vector<Routing> sequences, RoutingOf(planner, usage, workload));
  Simulator simulator(planner, outlook, usage, hardware, std::move(sequences));
  SimResult result{.samples = {simulator.Sample(workload.prompt > 0, {})}};
  const int64_t total = usage.sequences * (workload.prompt + workload.tokens);
  int64_t done = 0;
  SimSpan unsampled;
  const auto add = [&](SimSpan& phase, const SimSpan& span, bool ends_phase) {
    phase.Add(span);
    unsampled.Add(span);
    progress(done += span.tokens, total);
    if (ends_phase || unsampled.tokens * kSamples >= total)
      result.samples.push_back(
          simulator.Sample(&phase == &result.prefill, std::exchange(unsampled, {})));
  };
  for (int sequence = 0; sequence < usage.sequences; ++sequence) {
    for (int64_t left = workload.prompt; left > 0; left -= kMostPassTokens) {
      add(result.prefill, simulator.Run(sequence, 1, std::min(left, kMostPassTokens), true),
          left <= kMostPassTokens && sequence + 1 == usage.sequences);
    }
  }
  for (int64_t token = 0; token < workload.tokens; ++token) {
    add(token < workload.tokens / 3 ? result.warm_up : result.decode,
        simulator.Run(0, usage.sequences, 1, false), token + 1 == workload.tokens);
  }
  return result;
}

}  // namespace tierline
