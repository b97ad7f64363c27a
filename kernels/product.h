// y = W x for any codec, in three steps that a scheduler can spread over threads.
#pragma once

#include <cstdint>

#include "kernels/codec.h"

namespace tierline {

struct Arithmetic {
  Isa isa = Isa::kScalar;
  bool exact = false;  // F32 activations rather than 8-bit ones. Scalar code is always exact.
};

// The kernel that `matrix` runs on, or null if its rows are decoded and multiplied in F32.
// Looks at the codec, shape and tables only.
const CpuKernel* ChooseKernel(const Matrix& matrix, Arithmetic arithmetic);

// The floats that each thread must lend to Prepare and Multiply.
int64_t ScratchFloats(int64_t cols);

// The most that any Product::input_bytes() can be.
int64_t MostInputBytes(int64_t cols);

class Product {
 public:
  // The codec must have `decode_row`.
  Product(const Matrix& matrix, Arithmetic arithmetic);

  const Shape& shape() const { return matrix_.shape; }

  // Step 1, per token: rotates and quantises x, of `size` values and zeros after them, into
  // input_bytes() bytes aligned to 16. Needs only the parts that are not stored by row.
  void Prepare(const float* x, int64_t size, uint8_t* input, float* scratch) const;
  int64_t input_bytes() const;
  bool SharesInputWith(const Product& other) const;

  // Step 2, per band of rows, for any number of tokens.
  void Multiply(const Work& work, float* scratch) const;
  // Bands that are a multiple of this many rows run at full speed.
  int64_t row_grain(int tokens) const;

  // Step 3, per token, in place, once all rows are done.
  void Finish(float* y) const;
  bool needs_finish() const { return output_rotation_.family != Hadamard::kNone; }

 private:
  decltype(CpuKernel::prepare) quantiser() const {
    return kernel_ != nullptr ? kernel_->prepare : nullptr;
  }
  void DecodeAndMultiply(const Work& work, float* scratch) const;

  Matrix matrix_;
  Isa isa_;
  const CpuKernel* kernel_;
  Rotation input_rotation_;
  Rotation output_rotation_;
};

}  // namespace tierline
