#include "tools/pack/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tierline {

absl::StatusOr<Calibration> Calibration::Open(const std::filesystem::path& path) {
  Calibration calibration;
  TIERLINE_ASSIGN(calibration.file_, OpenContainer(path));
  for (const Tensor& tensor : calibration.file_.tensors) calibration.by_name_[tensor.name] = tensor;
  return calibration;
}

absl::Status Calibration::ReadRows(const std::string& name, int64_t cols, int64_t most,
                                   const std::function<void(std::span<const float>)>& take) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return absl::OkStatus();
  const Tensor& tensor = found->second;
  const File& file = *file_.files[tensor.extent.file];
  if (tensor.type->name != "F32" || tensor.dim(0) != cols)
    return BadFile("%s: '%s' must have rows of %d F32 values; is it for another model?",
                   file.path(), Printable(name), cols);
  std::vector<float> values(cols);
  for (int64_t row = 0; row < std::min(most, tensor.extent.bytes / (4 * cols)); ++row) {
    TIERLINE_TRY(file.Read(tensor.extent.offset + 4 * cols * row,
                           {reinterpret_cast<uint8_t*>(values.data()), 4 * values.size()}));
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      return BadFile("%s: '%s' holds a value that is not finite", file.path(), Printable(name));
    take(values);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Calibration::SumsOfSquares(const std::string& weight,
                                                               int64_t cols) const {
  std::vector<double> sums(cols);
  TIERLINE_TRY(ReadRows(weight + ".in_sum2", cols, INT64_MAX, [&](std::span<const float> row) {
    for (int64_t col = 0; col < cols; ++col) sums[col] += std::abs(row[col]);
  }));
  return sums;
}

absl::StatusOr<bool> Calibration::Scale(const std::string& weight, double alpha,
                                        std::span<float> factors) const {
  // An input that the sample never used may still matter.
  constexpr double kLeastShare = 1e-3;
  TIERLINE_ASSIGN(const auto sums, SumsOfSquares(weight, std::ssize(factors)));
  const double mean = std::reduce(sums.begin(), sums.end()) / static_cast<double>(sums.size());
  if (mean == 0) return false;
  for (size_t col = 0; col < sums.size(); ++col)
    factors[col] *= static_cast<float>(std::pow(std::max(sums[col] / mean, kLeastShare), alpha));
  return true;
}

absl::StatusOr<InputMoments> Calibration::Moments(const std::string& weight,
                                                  std::span<const float> factors) const {
  // Likewise for a direction, which matters most when the sample is small.
  constexpr double kLeastShare = 0.05;
  const int64_t cols = std::ssize(factors);
  TIERLINE_ASSIGN(const auto sums, SumsOfSquares(weight, cols));
  std::vector<float> scales(cols);
  double total = 0;
  for (int64_t col = 0; col < cols; ++col) {
    scales[col] = 1 / factors[col];
    total += sums[col] * scales[col] * scales[col];
  }
  InputMoments moments{cols};
  moments.directions.reserve(ErrorFeedback::kMostDirections * cols);
  TIERLINE_TRY(ReadRows(weight + ".in_directions", cols, ErrorFeedback::kMostDirections,
                        [&](std::span<const float> row) {
                          moments.directions.resize(moments.directions.size() + cols);
                          RotateScalar(BlockRotation(scales), Side::kInput, row.data(), cols,
                                       &moments.directions.end()[-cols]);
                        }));
  const auto& all = moments.directions;
  const double explained = std::inner_product(all.begin(), all.end(), all.begin(), 0.0);
  moments.floor = std::max(total - explained, kLeastShare * std::max(total, explained)) /
                  static_cast<double>(cols);
  return moments;
}

}  // namespace tierline
