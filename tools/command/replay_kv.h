// A replay's KV traffic: one sequence, and generated choices of the blocks that attention reads.
#pragma once

#include <vector>

#include "kernels/random.h"
#include "tierline/tierline.hpp"
#include "tools/command/replay_script.h"

namespace tierline {

class KvWorkload {
 public:
  static constexpr int kBlockRows = 4;

  // Defines a lane of 16-bit keys and values for each attention layer, and fills in `context`
  // tokens.
  static absl::StatusOr<KvWorkload> Make(tierline_model* model, const Script& script,
                                         int64_t context, uint64_t seed);

  tierline_sequence* sequence() const { return sequence_.get(); }
  int64_t row_bytes(int lane) const { return lanes_[lane].row_bytes; }
  int64_t token_bytes() const;
  // For the lane's next token. There are as many each time.
  std::span<const int64_t> NextBlocks(int number);

 private:
  struct Lane {
    int64_t row_bytes;
    bool sparse;
    std::vector<int64_t> lately;  // Distinct.
  };

  KvWorkload(int64_t context, uint64_t seed)
      : blocks_(CeilDiv(context, kBlockRows)), random_(seed) {}

  int64_t blocks_;
  Random random_;
  api::Sequence sequence_;
  std::vector<Lane> lanes_;
};

}  // namespace tierline
