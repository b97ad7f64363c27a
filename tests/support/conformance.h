// Checks a processor against the outputs of the formats' reference code. Cases come from the files.
#pragma once

#include <filesystem>
#include <vector>

#include "io/container.h"
#include "kernels/codec.h"

namespace tierline {

class Processor {
 public:
  virtual ~Processor() = default;

  virtual std::vector<float> Product(const Matrix& matrix, bool exact,
                                     std::span<const float> x) = 0;
  // All rows, before any rotation.
  virtual std::vector<float> Decode(const Matrix& matrix) = 0;
  virtual std::vector<float> Rotate(const Rotation& rotation, Side side, std::vector<float> x) = 0;
  // down(silu(gate x) * up x).
  virtual std::vector<float> Expert(const std::array<Matrix, 3>& matrices, bool exact,
                                    std::span<const float> x) = 0;
};

// Each skips the test if the files are absent.
void CheckMach2Files(Processor& processor);
void CheckMach2WithoutHashKey(Processor& processor);
void CheckGyroFile(Processor& processor);

}  // namespace tierline
