#include "tools/pack/calibration.h"

#include <cmath>
#include <numeric>

namespace tierline {

absl::StatusOr<Calibration> Calibration::Open(const std::filesystem::path& path) {
  Calibration calibration;
  TIERLINE_ASSIGN(calibration.file_, OpenContainer(path));
  for (const Tensor& tensor : calibration.file_.tensors) calibration.by_name_[tensor.name] = tensor;
  return calibration;
}

absl::StatusOr<bool> Calibration::Scale(const std::string& weight, double alpha,
                                        std::span<float> factors) const {
  // An input that the sample never used may still matter.
  constexpr double kLeastShare = 1e-3;
  const auto found = by_name_.find(weight + ".in_sum2");
  if (found == by_name_.end()) return false;
  const Tensor& tensor = found->second;
  const File& file = *file_.files[tensor.extent.file];
  const int64_t cols = std::ssize(factors);
  if (tensor.type->name != "F32" || tensor.dim(0) != cols)
    return BadFile("%s: '%s' must have rows of %d F32 values; is it for another model?",
                   file.path(), Printable(tensor.name), cols);

  std::vector<double> sums(cols);
  std::vector<uint8_t> row(4 * cols);
  for (int64_t offset = tensor.extent.offset; offset < tensor.extent.end(); offset += 4 * cols) {
    TIERLINE_TRY(file.Read(offset, row));
    for (int64_t col = 0; col < cols; ++col) {
      const auto sum = LoadAs<float>(row.data(), col);
      if (!std::isfinite(sum) || sum < 0)
        return BadFile("%s: '%s' holds %g, which is no sum of squares", file.path(),
                       Printable(tensor.name), sum);
      sums[col] += sum;
    }
  }
  const double mean = std::reduce(sums.begin(), sums.end()) / static_cast<double>(cols);
  if (mean == 0) return false;
  for (int64_t col = 0; col < cols; ++col)
    factors[col] *= static_cast<float>(std::pow(std::max(sums[col] / mean, kLeastShare), alpha));
  return true;
}

}  // namespace tierline
