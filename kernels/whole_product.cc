#include "kernels/whole_product.h"

#include <algorithm>
#include <cmath>

#include "kernels/vector_ops.h"

namespace tierline {

std::vector<float> Multiply(const Matrix& matrix, Arithmetic arithmetic, std::span<const float> x,
                            int64_t band_rows) {
  const Product product(matrix, arithmetic);
  const auto [rows, cols, rate] = matrix.shape;
  const auto tokens = static_cast<int>(std::ssize(x) / cols);
  std::vector<float> scratch(ScratchFloats(cols));
  std::vector<uint8_t> prepared(tokens * product.input_bytes());
  std::vector<float> y(tokens * rows);
  std::vector<const uint8_t*> inputs;
  std::vector<float*> outputs;
  for (int token = 0; token < tokens; ++token) {
    uint8_t* input = &prepared[token * product.input_bytes()];
    product.Prepare(&x[token * cols], cols, input, scratch.data());
    inputs.push_back(input);
    outputs.push_back(&y[token * rows]);
  }
  for (int64_t row = 0; row < rows; row += band_rows) {
    product.Multiply({row, std::min(row + band_rows, rows), tokens, inputs.data(), outputs.data()},
                     scratch.data());
  }
  for (float* output : outputs) product.Finish(output);
  return y;
}

std::vector<float> RunExpert(const std::array<Matrix, 3>& matrices, Arithmetic arithmetic,
                             std::span<const float> x) {
  const auto& [gate, up, down] = matrices;
  std::vector<float> hidden = Multiply(gate, arithmetic, x);
  if (up.codec != nullptr)
    std::ranges::copy(Multiply(up, arithmetic, x), std::back_inserter(hidden));
  VectorOpsFor(arithmetic.isa).swiglu(hidden.data(), &hidden[down.shape.cols], down.shape.cols);
  return Multiply(down, arithmetic, std::span(hidden).first(down.shape.cols));
}

std::vector<float> DecodeAll(const Matrix& matrix) {
  std::vector<float> weights(matrix.shape.rows * matrix.shape.cols);
  for (int64_t row = 0; row < matrix.shape.rows; ++row)
    matrix.codec->decode_row(matrix, row, &weights[row * matrix.shape.cols]);
  return weights;
}

double RelativeError(std::span<const float> got, std::span<const float> expected) {
  if (got.size() != expected.size()) return INFINITY;
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(double{got[i]} - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

}  // namespace tierline
