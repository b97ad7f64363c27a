// Checks a GPU's kernels against the CPU's, on small random matrices of a model's own types.
#pragma once

#include <span>

#include "kernels/product.h"
#include "runtime/gpu/launcher.h"

namespace tierline {

// Matrices stand for their codec, tables and kind of rotation. `room` is 8 MiB of VRAM or more.
struct SelfCheck {
  absl::Status OfMatrix(const Matrix& like) const;
  // Returns the seconds that one token's pass takes.
  absl::StatusOr<double> OfExperts(const ExpertMatrices& like) const;

  Gpu& gpu;
  Stream stream;
  Arithmetic arithmetic;
  Arena room;
};

// An error that refuses the GPU.
absl::Status Disagreement(const Gpu& gpu, std::string_view what);

}  // namespace tierline
