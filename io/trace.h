// Expert routing, token by token: recorded from a real model, or generated.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "io/status.h"

namespace tierline {

struct Trace {
  // The format is in docs/formats.md.
  static absl::StatusOr<Trace> Read(const std::filesystem::path& path);
  absl::Status Write(const std::filesystem::path& path) const;  // Without token ids.

  std::span<const uint16_t> Chosen(int64_t token, int layer) const {
    return std::span(chosen).subspan((token * layers + layer) * top_k, top_k);
  }

  int64_t tokens = 0;
  int layers = 0;   // Only those with routed experts.
  int experts = 0;  // In each layer.
  int top_k = 0;
  std::vector<uint16_t> chosen;
  std::vector<int32_t> token_ids;  // Empty if they were not recorded.
};

}  // namespace tierline
