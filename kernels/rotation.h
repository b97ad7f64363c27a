// The Hadamard rotations that codecs put around a matrix, and their scalar definition.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "kernels/numbers.h"

namespace tierline {

// A transform of size r * 2^k is the Kronecker product of an r x r sign matrix (r = 1, 12 or 20)
// and the Sylvester matrix. The families differ in that sign matrix.
enum class Hadamard : uint8_t {
  kNone,
  kSymmetric,       // Paley's second construction: Mach-2 experts.
  kSkew,            // Paley's first construction: the Mach-2 spine's outputs.
  kSkewTransposed,  // The Mach-2 spine's inputs.
};

struct Rotation {
  Hadamard family = Hadamard::kNone;
  bool half_scales = false;         // F16 rather than F32.
  int64_t block = 0;                // The transform runs on each block of this many entries.
  const uint8_t* scales = nullptr;  // One per entry of the vector.

  bool operator==(const Rotation&) const = default;
};

// Scales come first on a matrix's input side and last on its output side.
enum class Side : uint8_t { kInput, kOutput };

// Returns r, or 0 if there is no transform of this size.
TIERLINE_INLINE constexpr int HadamardRadix(int64_t size) {
  for (const int radix : {1, 12, 20}) {
    const int64_t run = size / radix;
    if (size > 0 && size % radix == 0 && (run & (run - 1)) == 0) return radix;
  }
  return 0;
}

namespace paley {

constexpr bool IsSquare(int value, int prime) {
  for (int root = 1; root < prime; ++root) {
    if (root * root % prime == (value + prime) % prime) return true;
  }
  return false;
}

constexpr int Skew(int radix, int i, int j) {
  if (i == j || j == 0) return 1;
  return i != 0 && IsSquare(i - j, radix - 1) ? 1 : -1;
}

constexpr int Symmetric(int radix, int i, int j) {
  const int u = i / 2 - 1;
  const int v = j / 2 - 1;
  if (u == v) return i % 2 == 0 && j % 2 == 0 ? 1 : -1;
  const bool square = radix == 12 ? IsSquare(u - v, 5) : u / 3 == v / 3 || u % 3 == v % 3;
  const int conference = u < 0 || v < 0 || square ? 1 : -1;
  return i % 2 == 1 && j % 2 == 1 ? -conference : conference;
}

}  // namespace paley

// Entry (i, j) of the family's sign matrix.
constexpr int HadamardSign(Hadamard family, int radix, int i, int j) {
  if (radix == 1) return 1;
  if (family == Hadamard::kSymmetric) return paley::Symmetric(radix, i, j);
  return family == Hadamard::kSkew ? paley::Skew(radix, i, j) : paley::Skew(radix, j, i);
}

// Rotates `size` values of `in` into `out`, which may be the same array.
void RotateScalar(const Rotation& rotation, Side side, const float* in, int64_t size, float* out);

}  // namespace tierline
