// Whole products, for tests of kernels.
#pragma once

#include <span>
#include <vector>

#include "kernels/product.h"

namespace tierline {

// x is tokens x cols; the result is tokens x rows. Multiplies `band_rows` rows at a time.
std::vector<float> Multiply(const Matrix& matrix, Arithmetic arithmetic, std::span<const float> x,
                            int64_t band_rows = INT32_MAX);

// All rows, before any rotation.
std::vector<float> DecodeAll(const Matrix& matrix);

}  // namespace tierline
