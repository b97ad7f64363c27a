// When each expert will next be chosen, from the routing so far and nothing else.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "policies/similar_tokens.h"

namespace tierline {

// A longer call is a prompt. It says which experts suit the text, and little of what is recent.
inline constexpr int64_t kMostDecodeTokens = 32;

// Layers count from 0, in the order in which they run.
class Forecast {
 public:
  Forecast(std::span<const int> experts_by_layer, int window);

  // `experts` are the choices of `tokens` tokens, one token after another.
  void Observe(int number, std::span<const int32_t> experts, int64_t tokens);
  // Starts a layer from the uses per token of an earlier run.
  void Assume(int number, std::span<const float> rates);

  // By expert, as of the layer's last run: how many of its runs will pass it by.
  std::span<const float> Waits(int layer) const { return layers_[layer].waits; }
  // By expert, a score from 0 to 1 for being chosen in the layer that runs next.
  void ScoreNext(int64_t tokens, std::vector<float>& scores) const;

  int layers() const { return static_cast<int>(layers_.size()); }
  int last_layer() const { return last_layer_; }
  int next_layer() const { return (last_layer_ + 1) % layers(); }

 private:
  static constexpr int kScales = 3;
  struct Layer {
    // Moving averages of being chosen, and the weight that each has gathered.
    std::array<std::vector<float>, kScales> averages;
    std::array<float, kScales> weights{};
    std::vector<float> rates;  // Their blend.
    std::vector<float> ages;   // Runs since it was last chosen.
    std::vector<float> waits;
  };

  static void Blend(Layer& layer, std::span<const float> uses, float steps);

  std::vector<Layer> layers_;
  SimilarTokens similar_;
  int last_layer_ = -1;
  std::vector<float> uses_;
  std::vector<float> soon_;
};

}  // namespace tierline
