// Recent tokens' routing, and which of them resemble the current token so far. Text repeats, so
// what those tokens and their successors chose tells what is coming.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tierline {

// Layers count from 0, in the order in which they run.
class SimilarTokens {
 public:
  // Remembers `window` tokens, a power of two from 64.
  SimilarTokens(std::span<const int> experts_by_layer, int window);

  // A layer at or before the last one starts a new token.
  void Observe(int number, std::span<const int32_t> experts);

  // Adds to `shares`, by expert, `weight` times the share of the similar tokens that chose it in
  // this layer `ahead` tokens later.
  void AddChoices(int number, int ahead, float weight, std::span<float> shares) const;

 private:
  struct Layer {
    std::vector<uint64_t> chosen_by;  // For each expert, a bit for each token.
    std::vector<uint16_t> choices;    // For each token, kMostChoices of them.
    std::vector<int8_t> counts;
  };
  struct Neighbour {
    float weight;
    int place;
  };

  void StartToken();
  void FindNeighbours();

  int window_;
  std::vector<Layer> layers_;
  std::vector<float> likeness_;  // By place in the window.
  std::vector<Neighbour> neighbours_;
  int now_ = 0;  // The current token's place.
  int last_layer_ = -1;
};

}  // namespace tierline
