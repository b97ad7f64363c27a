#include "policies/similar_tokens.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "policies/vectorised.h"

namespace tierline {
namespace {

constexpr int kMostChoices = 16;
constexpr int kNeighbours = 20;
constexpr float kLeastWeight = 0.004F;
// Likeness fades by this much over all the layers of a token, and by this more between tokens.
constexpr float kKeptOverToken = 1.0F / 16;
constexpr float kKeptBetweenTokens = 0.3F;

}  // namespace

SimilarTokens::SimilarTokens(std::span<const int> experts_by_layer, int window)
    : window_(window), likeness_(window) {
  neighbours_.reserve(window);
  for (const int experts : experts_by_layer) {
    layers_.push_back({std::vector<uint64_t>(size_t{1} * experts * (window / 64)),
                       std::vector<uint16_t>(size_t{kMostChoices} * window),
                       std::vector<int8_t>(window)});
  }
}

void SimilarTokens::StartToken() {
  // The token after a similar one starts out similar.
  std::rotate(likeness_.begin(), likeness_.end() - 1, likeness_.end());
  for (float& value : likeness_) value = value > 1e-6F ? value * kKeptBetweenTokens : 0;
  now_ = (now_ + 1) % window_;
  likeness_[now_] = 0;
  for (Layer& layer : layers_) {
    for (int i = 0; i < layer.counts[now_]; ++i) {
      const size_t expert = layer.choices[now_ * kMostChoices + i];
      layer.chosen_by[(expert * window_ + now_) / 64] &= ~(uint64_t{1} << now_ % 64);
    }
    layer.counts[now_] = 0;
  }
}

TIERLINE_VECTORISED void SimilarTokens::Observe(int number, std::span<const int32_t> experts) {
  if (number <= std::exchange(last_layer_, number)) StartToken();
  Layer& layer = layers_[number];
  const float kept = std::pow(kKeptOverToken, 1 / static_cast<float>(layers_.size()));
  for (float& value : likeness_) value *= kept;
  const int words = window_ / 64;
  experts = experts.first(std::min<size_t>(experts.size(), kMostChoices));
  for (const int32_t expert : experts) {
    for (int word = 0; word < words; word += 8)
      __builtin_prefetch(&layer.chosen_by[size_t{1} * expert * words + word]);
  }
  for (const int32_t expert : experts) {
    const std::span tokens(&layer.chosen_by[size_t{1} * expert * words], words);
    int uses = 1;
    for (const uint64_t word : tokens) uses += std::popcount(word);
    // Sharing a rare expert says more.
    const float evidence = 1 / std::sqrt(static_cast<float>(uses));
    for (int word = 0; word < words; ++word) {
      for (uint64_t bits = tokens[word]; bits != 0; bits &= bits - 1)
        likeness_[64 * word + std::countr_zero(bits)] += evidence;
    }
    tokens[now_ / 64] |= uint64_t{1} << now_ % 64;
    layer.choices[now_ * kMostChoices + layer.counts[now_]++] = static_cast<uint16_t>(expert);
  }
  likeness_[now_] = 0;
  FindNeighbours();
}

void SimilarTokens::FindNeighbours() {
  // The last layer's neighbours set a bar that few others pass.
  float bar = std::ssize(neighbours_) == kNeighbours ? INFINITY : 0;
  for (const Neighbour& neighbour : neighbours_) bar = std::min(bar, likeness_[neighbour.place]);
  neighbours_.clear();
  bar = std::max(bar, 1e-4F);
  for (int first = 0; first < window_; first += 32) {
    uint32_t passed = 0;
    for (int i = 0; i < 32; ++i) passed |= (likeness_[first + i] >= bar ? 1U : 0U) << i;
    for (; passed != 0; passed &= passed - 1) {
      const int place = first + std::countr_zero(passed);
      neighbours_.push_back({likeness_[place], place});
    }
  }
  if (std::ssize(neighbours_) > kNeighbours) {
    std::ranges::nth_element(neighbours_, neighbours_.begin() + kNeighbours, std::greater(),
                             [](const Neighbour& n) { return std::pair(n.weight, n.place); });
    neighbours_.resize(kNeighbours);
  }
  float total = 0;
  for (Neighbour& neighbour : neighbours_) {
    const float cube = neighbour.weight * neighbour.weight * neighbour.weight;
    total += neighbour.weight = cube * cube;
  }
  for (Neighbour& neighbour : neighbours_) neighbour.weight /= std::max(total, 1e-30F);
}

void SimilarTokens::AddChoices(int number, int ahead, float weight, std::span<float> shares) const {
  const Layer& layer = layers_[number];
  for (const Neighbour& neighbour : neighbours_) {
    if (neighbour.weight < kLeastWeight) continue;
    const int age = (now_ - neighbour.place) & (window_ - 1);
    // A successor that has not come yet is taken to repeat the tokens since the neighbour.
    const int place =
        (neighbour.place + (ahead > age ? (ahead - 1) % age + 1 : ahead)) & (window_ - 1);
    const float share = weight * neighbour.weight;
    for (const uint16_t expert :
         std::span(&layer.choices[size_t{kMostChoices} * place], layer.counts[place]))
      shares[expert] += share;
  }
}

}  // namespace tierline
