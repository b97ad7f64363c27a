// Lets a row's later blocks make up for the errors of its earlier ones, along the directions in
// which the matrix's inputs are strong. The format is the same, and each block is encoded once.
//
// With the inputs' second moments taken as P'P + floor * I, a row's error e costs |P e|^2 +
// floor * |e|^2. Given r = P e over the blocks so far, the cheapest change to the remaining columns
// R is -R'(R R' + floor * I)^-1 r. The next block takes its part of that.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tierline {

struct InputMoments {
  int64_t cols = 0;
  std::vector<float> directions;  // P, in the basis of the stored weights.
  double floor = 0;
};

class ErrorFeedback {
 public:
  static constexpr int64_t kMostDirections = 64;
  static int64_t MostBytes(int64_t cols) { return 2 * kMostDirections * cols * 4; }

  explicit ErrorFeedback(InputMoments moments);

  // The length of a row's residual, which starts as zeros.
  int64_t rank() const { return rank_; }
  // Both take the 128 columns from `col`.
  void Adjust(int64_t col, std::span<const float> residual, float* weights) const;
  void Add(int64_t col, const float* errors, std::span<float> residual) const;

 private:
  int64_t cols_;
  int64_t rank_;
  std::vector<float> directions_;
  std::vector<float> gains_;  // Of the same shape.
};

}  // namespace tierline
