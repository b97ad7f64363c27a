// Whole products on one thread, to check kernels against.
#pragma once

#include <span>
#include <vector>

#include "kernels/product.h"

namespace tierline {

// x is tokens x cols; the result is tokens x rows. Multiplies `band_rows` rows at a time.
std::vector<float> Multiply(const Matrix& matrix, Arithmetic arithmetic, std::span<const float> x,
                            int64_t band_rows = INT32_MAX);

// down(silu(gate x) * up x) for one token. Up has no codec where gate holds both.
std::vector<float> RunExpert(const std::array<Matrix, 3>& matrices, Arithmetic arithmetic,
                             std::span<const float> x);

// All rows, before any rotation.
std::vector<float> DecodeAll(const Matrix& matrix);

// Of the whole vector, by Euclidean length.
double RelativeError(std::span<const float> got, std::span<const float> expected);

}  // namespace tierline
