// What a model's matrices were multiplied by on sample text. docs/packing.md has the file's format.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "io/container.h"
#include "tools/pack/error_feedback.h"

namespace tierline {

inline Rotation BlockRotation(std::span<const float> scales) {
  return {Hadamard::kSymmetric, false, 128, reinterpret_cast<const uint8_t*>(scales.data())};
}

class Calibration {
 public:
  static absl::StatusOr<Calibration> Open(const std::filesystem::path& path);

  const Files& files() const { return file_.files; }
  // Damped AWQ: multiplies each column's factor by its input's mean square to the power `alpha`.
  // Returns false if the file does not know the weight.
  absl::StatusOr<bool> Scale(const std::string& weight, double alpha,
                             std::span<float> factors) const;
  // Of the inputs as the packed matrix will get them. The file may have no directions.
  absl::StatusOr<InputMoments> Moments(const std::string& weight,
                                       std::span<const float> factors) const;

 private:
  // Gives the first `most` rows of a tensor in turn, or none if there is no such tensor.
  absl::Status ReadRows(const std::string& name, int64_t cols, int64_t most,
                        const std::function<void(std::span<const float>)>& take) const;
  absl::StatusOr<std::vector<double>> SumsOfSquares(const std::string& weight, int64_t cols) const;

  Container file_;
  absl::flat_hash_map<std::string, Tensor> by_name_;
};

}  // namespace tierline
