#include "tools/pack/error_feedback.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace tierline {
namespace {

constexpr int64_t kBlock = 128;
using Square =
    std::array<std::array<double, ErrorFeedback::kMostDirections>, ErrorFeedback::kMostDirections>;
using Sides = std::array<std::array<double, kBlock>, ErrorFeedback::kMostDirections>;

// Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.
void Solve(int64_t size, Square matrix, Sides& sides) {
  for (int64_t pivot = 0; pivot < size; ++pivot) {
    for (int64_t row = 0; row < size; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (int64_t i = pivot; i < size; ++i) matrix[row][i] -= factor * matrix[pivot][i];
      for (int64_t i = 0; i < kBlock; ++i) sides[row][i] -= factor * sides[pivot][i];
    }
  }
  for (int64_t row = 0; row < size; ++row) {
    for (double& value : sides[row]) value /= matrix[row][row];
  }
}

}  // namespace

ErrorFeedback::ErrorFeedback(InputMoments moments)
    : cols_(moments.cols),
      rank_(std::ssize(moments.directions) / cols_),
      directions_(std::move(moments.directions)),
      gains_(directions_.size()) {
  Square rest{};
  for (int64_t i = 0; i < rank_; ++i) rest[i][i] = moments.floor;
  Sides block{};
  for (int64_t col = cols_ - kBlock; col > 0; col -= kBlock) {
    for (int64_t i = 0; i < rank_; ++i)
      std::copy_n(&directions_[i * cols_ + col], kBlock, block[i].begin());
    for (int64_t i = 0; i < rank_; ++i) {
      for (int64_t j = 0; j < rank_; ++j)
        rest[i][j] =
            std::inner_product(block[i].begin(), block[i].end(), block[j].begin(), rest[i][j]);
    }
    Solve(rank_, rest, block);
    for (int64_t i = 0; i < rank_; ++i)
      std::copy_n(block[i].begin(), kBlock, &gains_[i * cols_ + col]);
  }
}

void ErrorFeedback::Adjust(int64_t col, std::span<const float> residual, float* weights) const {
  for (int64_t i = 0; i < rank_; ++i) {
    for (int64_t k = 0; k < kBlock; ++k) weights[k] -= residual[i] * gains_[i * cols_ + col + k];
  }
}

void ErrorFeedback::Add(int64_t col, const float* errors, std::span<float> residual) const {
  for (int64_t i = 0; i < rank_; ++i)
    residual[i] +=
        std::transform_reduce(errors, errors + kBlock, &directions_[i * cols_ + col], 0.0F);
}

}  // namespace tierline
