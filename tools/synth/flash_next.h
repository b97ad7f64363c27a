// Builds of Qwen3.8-Flash-Next, three published ones and one in stock Q4_0, as blueprints: true
// names, shapes and types.
#pragma once

#include <cstdint>

#include "tools/synth/blueprint.h"

namespace tierline {

enum class Build : uint8_t { kMach2, kGyroS, kGyroM, kQ40 };

inline std::map<std::string, Build> BuildsByName() {
  return {{"mach2", Build::kMach2},
          {"gyro-s", Build::kGyroS},
          {"gyro-m", Build::kGyroM},
          {"q4_0", Build::kQ40}};
}

inline constexpr int64_t kRealTableRows = 320'001'536;
inline constexpr int64_t kLeastTableRows = 381;  // The sum of the first 16 primes.
inline constexpr int64_t kLeastVocabulary = 258;
inline constexpr int kMostSynthLayers = 256;
inline constexpr int kMostSynthExperts = 1024;

// The defaults are the real model's, but for the table, which would take 102 GB.
struct FlashNextSize {
  int layers = 48;
  int experts = 512;
  int top_k = 10;
  int64_t vocabulary = 248'320;
  int64_t table_rows = 1 << 20;  // 0 leaves the table out, with the real one's metadata.
  bool local_routing = false;
};

Blueprint FlashNextBlueprint(Build build, const FlashNextSize& size, uint64_t seed);
Metadata FlashNextMetadata(Build build, const FlashNextSize& size);

// The n-gram table feeds the second layer, and every fourth has full attention.
inline int TableLayer(const FlashNextSize& size) { return size.layers > 1 ? 1 : 0; }
inline bool HasFullAttention(int layer) { return layer % 4 == 3; }

}  // namespace tierline
