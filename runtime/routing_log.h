// What a run leaves for later ones: a trace of its routing, and the experts that it used most.
#pragma once

#include <absl/synchronization/mutex.h>

#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "io/trace.h"
#include "runtime/weight_store.h"

namespace tierline {

// Thread-safe.
class RoutingLog {
 public:
  // Records the first `trace_tokens` tokens.
  RoutingLog(WeightStore& store, int64_t trace_tokens);

  bool recording() const { return most_tokens_ > 0; }
  // Ids that are out of range are left out.
  void Add(int number, std::span<const int32_t> experts, int64_t tokens);

  absl::Status SaveTrace(const std::filesystem::path& path);
  absl::Status SaveHotSet(const std::filesystem::path& path, uint64_t fingerprint);
  // Fills the RAM cache with the hottest experts, and waits for them.
  absl::Status WarmStart(const std::filesystem::path& path, uint64_t fingerprint);

 private:
  struct Layer {
    size_t index;
    std::span<float> uses;  // By expert. Both fade.
    float tokens = 0;
    int64_t recorded = 0;
  };

  absl::Status ReadHottest(std::span<const float> rates);

  WeightStore& store_;
  const int64_t most_tokens_;
  absl::Mutex mutex_;
  std::vector<float> uses_ ABSL_GUARDED_BY(mutex_);
  std::map<int, Layer> layers_ ABSL_GUARDED_BY(mutex_);
  Trace trace_ ABSL_GUARDED_BY(mutex_);
  bool misaligned_ ABSL_GUARDED_BY(mutex_) = false;  // A call could not be recorded.
};

}  // namespace tierline
