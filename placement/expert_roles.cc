#include "placement/expert_roles.h"

#include <utility>

#include "placement/plan_request.h"

namespace tierline {
namespace {

// More gain nothing, and leave the drive without new reads for longer.
constexpr int64_t kMostPairs = 256;
constexpr int64_t kRoundingBytes = 64;

}  // namespace

absl::Status CheckComputable(const Weight& weight) {
  if (weight.codec->decode_row != nullptr) return absl::OkStatus();
  return Unsupported("'%s' is %s, for which Tierline has no kernel; lease it for the host's",
                     Printable(weight.name), weight.codec->name);
}

int64_t ExpertRoles::PairBytes() const {
  return 2 * MostInputBytes(width) + MostInputBytes(hidden) + MostInputBytes(2 * hidden);
}

int64_t ExpertRoles::PairsThatFit(int64_t scratch_bytes) const {
  return std::clamp<int64_t>(scratch_bytes / 2 / PairBytes(), 1, kMostPairs);
}

int64_t ExpertRoles::TokensThatFit(int64_t scratch_bytes, int64_t pairs, int top_k) const {
  const int64_t slots = (scratch_bytes - pairs * PairBytes() - kRoundingBytes) / (4 * width);
  return std::min(slots, kMaxChunkItems) / top_k;
}

int64_t ExpertRoles::ScratchFor(int64_t tokens, int top_k) const {
  const int64_t outputs = std::min(tokens * top_k, kMaxChunkItems) * 4 * width + kRoundingBytes;
  return outputs + std::min(outputs, kMostPairs * PairBytes());
}

absl::StatusOr<ExpertRoles> ExpertRoles::Of(const Manifest& manifest, int layer) {
  ExpertRoles roles;
  bool fused = false;
  for (const int id : manifest.expert_layers.at(layer).weights) {
    const Weight& weight = manifest.weights[id];
    const ExpertRole role = weight.place.role;
    int& slot = role == ExpertRole::kUp     ? roles.up
                : role == ExpertRole::kDown ? roles.down
                                            : roles.gate;
    if (role == ExpertRole::kOther || std::exchange(slot, id) >= 0) {
      return Unsupported(
          "the experts of layer %d have '%s' besides gate, up and down; lease them for the host's "
          "kernels",
          layer, Printable(weight.name));
    }
    TIERLINE_TRY(CheckComputable(weight));
    fused |= role == ExpertRole::kGateAndUp;
  }
  if (roles.down >= 0) {
    roles.width = manifest.weights[roles.down].rows;
    roles.hidden = manifest.weights[roles.down].cols;
  }
  const auto has_shape = [&](int id, int64_t rows) {
    return id >= 0 && manifest.weights[id].rows == rows && manifest.weights[id].cols == roles.width;
  };
  if (fused ? roles.up < 0 && has_shape(roles.gate, 2 * roles.hidden)
            : has_shape(roles.gate, roles.hidden) && has_shape(roles.up, roles.hidden)) {
    return roles;
  }
  return Unsupported(
      "the experts of layer %d are not a gate, an up and a down projection that fit together; "
      "lease them for the host's kernels",
      layer);
}

}  // namespace tierline
