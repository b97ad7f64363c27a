// A model of a few megabytes with every class, for tests of the layers above the kernels.
#pragma once

#include <filesystem>

#include "tools/synth/blueprint.h"

namespace tierline {

struct Tiny {
  static constexpr int kLayers = 3;
  static constexpr int kExperts = 48;
  static constexpr int kTopK = 4;
  static constexpr int64_t kWidth = 640;
  static constexpr int64_t kHidden = 128;
  static constexpr int64_t kVocabulary = 6000;
  static constexpr int64_t kTableRows = 20'000;
};

// Layer 0 has Mach-2 experts of mixed rates, layer 1 rotated Gyro ones, and layer 2 fused Q8_0
// ones.
Blueprint TinyBlueprint();

// For tests that make very many calls: experts of a few kilobytes, in stock types.
struct Smallest {
  static constexpr int kLayers = 2;
  static constexpr int kExperts = 256;
  static constexpr int kTopK = 2;
  static constexpr int64_t kWidth = 64;
};
Blueprint SmallestBlueprint(int64_t experts = Smallest::kExperts);

absl::Status WriteModel(const Blueprint& blueprint, const std::filesystem::path& path);

// Written once per process.
const std::filesystem::path& TinyModelPath();
const std::filesystem::path& SmallestModelPath();

}  // namespace tierline
