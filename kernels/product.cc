#include "kernels/product.h"

#include <algorithm>
#include <cstring>

#include "kernels/numbers.h"
#include "kernels/plain/codec.h"
#include "kernels/vector_ops.h"

namespace tierline {
namespace {

constexpr int64_t kDecodedRows = 4;
// The inputs of one kernel call should stay in the second-level cache.
constexpr int64_t kInputCacheBytes = 384 << 10;

// Keeps the inputs of a batch out of each other's cache sets.
int64_t OddCacheLines(int64_t bytes) { return (CeilDiv(bytes, 64) | 1) * 64; }

void MultiplyScalar(const Matrix& matrix, const Work& work) {
  for (int64_t row = work.row_begin; row < work.row_end; ++row) {
    const uint8_t* weights = RowData(matrix, 0, row);
    for (int token = 0; token < work.tokens; ++token) {
      double sum = 0;
      for (int64_t col = 0; col < matrix.shape.cols; ++col) {
        sum += double{LoadAs<float>(weights, col)} * LoadAs<float>(work.inputs[token], col);
      }
      work.outputs[token][row] = static_cast<float>(sum);
    }
  }
}

}  // namespace

const CpuKernel* ChooseKernel(const Matrix& matrix, Arithmetic arithmetic) {
  if (matrix.codec->kernel == nullptr) return nullptr;
  const CpuKernel* kernel = matrix.codec->kernel(matrix, arithmetic.isa);
  if (matrix.unpacked) return kernel->unpacked;
  return kernel != nullptr && (kernel->prepare == nullptr || !arithmetic.exact) ? kernel : nullptr;
}

int64_t ScratchFloats(int64_t cols) { return kDecodedRows * cols; }

int64_t MostInputBytes(int64_t cols) { return OddCacheLines(4 * cols); }

Product::Product(const Matrix& matrix, Arithmetic arithmetic)
    : matrix_(matrix),
      isa_(arithmetic.isa),
      kernel_(ChooseKernel(matrix, arithmetic)),
      input_rotation_(matrix.input_rotation) {
  if (matrix.codec->rotation != nullptr) {
    input_rotation_ = matrix.codec->rotation(matrix, Side::kInput);
    output_rotation_ = matrix.codec->rotation(matrix, Side::kOutput);
  }
}

int64_t Product::input_bytes() const {
  const int64_t cols = matrix_.shape.cols;
  return quantiser() != nullptr ? OddCacheLines(kernel_->input_bytes(cols)) : MostInputBytes(cols);
}

bool Product::SharesInputWith(const Product& other) const {
  return quantiser() == other.quantiser() && shape().cols == other.shape().cols &&
         input_rotation_ == other.input_rotation_;
}

void Product::Prepare(const float* x, int64_t size, uint8_t* input, float* scratch) const {
  const int64_t cols = matrix_.shape.cols;
  if (size < cols) {
    std::fill(std::copy_n(x, size, scratch), scratch + cols, 0.0F);
    x = scratch;
  }
  if (input_rotation_.family != Hadamard::kNone) {
    VectorOpsFor(isa_).rotate(input_rotation_, Side::kInput, x, cols, scratch);
    x = scratch;
  }
  if (quantiser() != nullptr) {
    kernel_->prepare(x, cols, input);
  } else {
    std::memcpy(input, x, cols * sizeof(float));
  }
}

void Product::Multiply(const Work& work, float* scratch) const {
  const int64_t most = std::clamp<int64_t>(kInputCacheBytes / input_bytes(), 8, kMaxKernelTokens);
  const auto step = static_cast<int>(CeilDiv(work.tokens, CeilDiv(work.tokens, most)));
  for (int token = 0; token < work.tokens; token += step) {
    const Work some{work.row_begin, work.row_end, std::min(step, work.tokens - token),
                    work.inputs + token, work.outputs + token};
    if (kernel_ == nullptr) {
      DecodeAndMultiply(some, scratch);
    } else {
      kernel_->multiply(matrix_, some);
    }
  }
}

int64_t Product::row_grain(int tokens) const {
  if (matrix_.codec->row_step == 1) return 16;
  return tokens > 1 ? 32 : matrix_.unpacked ? 16 * kStreams : 16;
}

void Product::DecodeAndMultiply(const Work& work, float* scratch) const {
  Matrix decoded{
      .codec = &kF32, .shape = matrix_.shape, .parts = {reinterpret_cast<const uint8_t*>(scratch)}};
  const CpuKernel* floats = kF32.kernel(decoded, isa_);
  for (Work some = work; some.row_begin < work.row_end; some.row_begin = some.row_end) {
    some.row_end = std::min(some.row_begin + kDecodedRows, work.row_end);
    decoded.first_row = some.row_begin;
    for (int64_t row = some.row_begin; row < some.row_end; ++row) {
      matrix_.codec->decode_row(matrix_, row, scratch + (row - some.row_begin) * shape().cols);
    }
    (floats != nullptr ? floats->multiply : MultiplyScalar)(decoded, some);
  }
}

void Product::Finish(float* y) const {
  if (needs_finish()) {
    VectorOpsFor(isa_).rotate(output_rotation_, Side::kOutput, y, matrix_.shape.rows, y);
  }
}

}  // namespace tierline
