// Whether Tierline's own kernels can run a weight or a layer's experts.
#pragma once

#include "io/manifest.h"

namespace tierline {

absl::Status CheckComputable(const Weight& weight);

// Which of a layer's weights does what. `up` is -1 where `gate` holds both, gate rows first.
struct ExpertRoles {
  // Refuses a layer that is anything but down(silu(gate x) * up x).
  static absl::StatusOr<ExpertRoles> Of(const Manifest& manifest, int layer);

  // How a call's scratch memory is shared: (expert, token) pairs in the making, and then the tokens
  // whose experts' outputs wait to be summed.
  int64_t PairBytes() const;
  int64_t PairsThatFit(int64_t scratch_bytes) const;
  int64_t TokensThatFit(int64_t scratch_bytes, int64_t pairs, int top_k) const;
  int64_t ScratchFor(int64_t tokens, int top_k) const;

  int gate = -1;
  int up = -1;
  int down = -1;
  int64_t width = 0;
  int64_t hidden = 0;
};

}  // namespace tierline
