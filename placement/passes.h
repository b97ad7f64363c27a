// The work of a forward pass under a plan, for the cost model.
#pragma once

#include "placement/cost.h"
#include "placement/locality.h"
#include "placement/plan.h"
#include "placement/usage.h"

namespace tierline {

// A pass takes `tokens` of each of its sequences, which have `context` tokens behind them.
struct Batch {
  double size() const { return tokens * sequences; }

  double tokens = 1;
  int sequences = 1;
  double context = 0;
  bool prompt = false;
};

// Everything that it is given must outlive it.
class Passes {
 public:
  Passes(const Footprints& footprints, const Attention& attention, const Plan& plan,
         const Hardware& hardware);

  // Dense weights, rows, and launches.
  Pass Dense(const Batch& batch) const;
  void AddAttention(const Batch& batch, const KvPlan& kv, Pass& pass) const;
  void AddDraft(const Batch& batch, const Draft& draft, Pass& pass) const;
  // With the misses of a cache that has settled.
  void AddExperts(const Batch& batch, const Locality& locality, Pass& pass) const;
  // Without counts.
  ExpertWork LayerWork(int layer, const Batch& batch) const;

  // The shares of their experts that the caches hold.
  double CachedInVram() const;
  double CachedInRam() const;

 private:
  Tier host_tier() const { return plan_.vram.gpus.empty() ? Tier::kRam : Tier::kVram; }
  const KernelRate& Rate(Tier tier, const std::string& kernel) const;
  int KernelOf(int id) const {
    return footprints_.weights[id].kernels[plan_.weights[id].unpacked ? 1 : 0];
  }
  double BytesOf(int id) const;
  void AddRows(const Batch& batch, Pass& pass) const;

  const Footprints& footprints_;
  const Manifest& manifest_;
  const Attention& attention_;
  const Plan& plan_;
  const Hardware& hardware_;
};

}  // namespace tierline
