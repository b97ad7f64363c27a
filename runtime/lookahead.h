// Tells the RAM cache of each layer's routing, and reads the next layer's likely experts early.
#pragma once

#include <absl/synchronization/mutex.h>

#include <map>
#include <span>
#include <vector>

#include "policies/guesser.h"
#include "runtime/weight_store.h"

namespace tierline {

struct Model;

// Thread-safe. It sees a layer's routing only once the host has given it.
class Lookahead {
 public:
  Lookahead(Model& model, bool guessing);

  // Call before a layer's experts are pinned, with checked ids,
  void Routed(int layer, std::span<const int32_t> experts, int64_t tokens);
  // and this once their reads have been started. `is_above` names experts that need no RAM.
  void GuessNext(absl::FunctionRef<bool(const UnitKey&)> is_above = [](const UnitKey&) {
    return false;
  });

  // Applies the next layer's router to this layer's input.
  absl::Status HintRouterInput(int layer, const float* x, int64_t tokens, int64_t width);

 private:
  struct Totals {
    int64_t stall_nanoseconds = 0;
    int64_t misses = 0;
  };

  void ScoreByRouter(std::span<const float> logits, int64_t tokens)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Model& model_;
  WeightStore& store_;
  ClassCounters& counters_;
  const bool guessing_;
  std::map<int, int> routers_;  // The weight of each layer whose router is resident in RAM.

  absl::Mutex mutex_;
  Guesser guesser_ ABSL_GUARDED_BY(mutex_);
  Totals before_ ABSL_GUARDED_BY(mutex_);
  int64_t tokens_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the last routing, until its guesses are made.
  int top_k_ ABSL_GUARDED_BY(mutex_) = 0;
  int guessed_layer_ ABSL_GUARDED_BY(mutex_) = -1;
  std::vector<UnitKey> guessed_ ABSL_GUARDED_BY(mutex_);
  std::vector<float> scores_ ABSL_GUARDED_BY(mutex_);
  int router_layer_ ABSL_GUARDED_BY(mutex_) = -1;  // The one that router_scores_ are for.
  std::vector<float> router_scores_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tierline
