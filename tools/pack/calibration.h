// How large each input of a model's matrices is on sample text, as llama.cpp's imatrix has it:
// NAME.in_sum2 holds sums of squares, in a row for each expert if there are any.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "io/container.h"

namespace tierline {

class Calibration {
 public:
  static absl::StatusOr<Calibration> Open(const std::filesystem::path& path);

  // Damped AWQ: multiplies each column's factor by its input's mean square to the power `alpha`.
  // Returns false if the file does not know the weight.
  absl::StatusOr<bool> Scale(const std::string& weight, double alpha,
                             std::span<float> factors) const;

 private:
  Container file_;
  absl::flat_hash_map<std::string, Tensor> by_name_;
};

}  // namespace tierline
