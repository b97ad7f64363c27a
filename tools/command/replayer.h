// Runs a script through the public API on seeded inputs, and digests every output.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "tools/command/replay_script.h"
#include "tools/command/replay_workload.h"

namespace tierline {

// A pass ends before the next token is drawn, and a layer's routing is drawn when its turn comes,
// so the library learns nothing sooner than it would from a real host.
class Replayer {
 public:
  // What a replayer holds for passes of up to this many tokens.
  static int64_t BytesFor(int64_t pass_tokens);

  Replayer(tierline_model* model, const Script& script, Workload workload, int64_t pass_tokens,
           uint64_t seed);

  // One forward pass over the next `tokens` of the sequence.
  absl::Status Pass(int64_t tokens);
  std::string digest() const;

 private:
  // Calls run(first, count) on as many tokens at a time as the buffers hold.
  absl::Status InPieces(int64_t tokens, int64_t inputs, int64_t outputs,
                        absl::FunctionRef<tierline_error*(int64_t, int64_t)> run);
  const float* NextInput();
  absl::Status RunRows(int32_t weight, const std::vector<int64_t>& rows);
  absl::Status RunMatmul(const Step& step, int64_t tokens);
  absl::Status RunExperts(const Step& step, int expert_layer, int64_t tokens);

  tierline_model* model_;
  const Script& script_;
  Workload workload_;
  Random random_;
  std::vector<float> inputs_;
  std::vector<float> outputs_;
  std::vector<int32_t> recent_tokens_;
  int64_t position_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace tierline
