// Runs a script through the public API on seeded inputs.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "tools/command/replay_kv.h"
#include "tools/command/replay_port.h"
#include "tools/command/replay_script.h"
#include "tools/command/replay_workload.h"

namespace tierline {

// A pass ends before the next token is drawn, and a layer's routing is read when its turn comes,
// so the library learns nothing sooner than it would from a real host.
class Replayer {
 public:
  // `gpu` is the model's first. It and `kv` may be null.
  static absl::StatusOr<Replayer> Make(tierline_model* model, Gpu* gpu, const Script& script,
                                       Workload workload, KvWorkload* kv, int64_t pass_tokens,
                                       uint64_t seed);

  // One forward pass over the next `tokens` of the sequence.
  absl::Status Pass(int64_t tokens);
  const Port& port() const { return *port_; }

 private:
  Replayer(tierline_model* model, const Script& script, Workload workload, int64_t pass_tokens,
           uint64_t seed);

  absl::Status RunSteps(int64_t tokens, const std::vector<int64_t>& ids,
                        const std::vector<int64_t>& table_rows);
  // Calls run(first, count) on as many tokens at a time as the port takes.
  absl::Status InPieces(int64_t tokens, int64_t floats_each,
                        absl::FunctionRef<absl::Status(int64_t, int64_t)> run) const;
  absl::Status RunRows(int32_t weight, const std::vector<int64_t>& rows);
  absl::Status RunMatmul(const Step& step, int64_t tokens);
  absl::Status RunAttention(int lane, int64_t tokens);
  absl::Status RunExperts(const Step& step, int expert_layer, int64_t tokens);

  tierline_model* model_;
  const Script& script_;
  Workload workload_;
  KvWorkload* kv_ = nullptr;
  Random random_;
  int64_t call_floats_;
  std::unique_ptr<Port> port_;
  std::vector<int32_t> recent_tokens_;
  int64_t position_ = 0;
};

}  // namespace tierline
