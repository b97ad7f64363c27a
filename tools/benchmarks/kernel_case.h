// One kernel on one core, rotations and quantising included, with weights that come from RAM.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/product.h"
#include "kernels/random_matrices.h"
#include "placement/hardware.h"
#include "runtime/device.h"

namespace tierline {

struct KernelCase {
  // As the cost model knows it.
  std::string kernel() const { return KernelName(*codec, arbitrary_tables, unpacked); }

  std::string name;
  const Codec* codec;
  Shape shape;
  bool unpacked = false;
  bool arbitrary_tables = false;  // Without the structure that the fastest kernels rely on.
};

// Each codec and form on its usual shape or, with `all_shapes`, on each that it has in the models.
std::vector<KernelCase> KernelCases(Isa isa, bool all_shapes);

RandomTables TablesFor(const KernelCase& subject, Random& random);
bool IsExpertCodec(const Codec& codec);
// The one that files declare for this codec.
Rotation UsualRotation(const Codec& codec, const float* signs);

// Far more than any cache.
inline constexpr int64_t kKernelPoolBytes = 384 << 20;

class KernelRun {
 public:
  // Fills the pool with copies of one random matrix.
  KernelRun(const KernelCase& subject, Arithmetic arithmetic, const Arena& pool);

  // Multiplies by the next copy.
  void Step(int tokens);

  int64_t weights() const { return matrix_.shape.rows * matrix_.shape.cols; }
  int64_t bytes() const;  // That a step reads.

 private:
  Arithmetic arithmetic_;
  Random random_{1};
  RandomTables tables_;
  Matrix matrix_;
  int64_t stride_;
  int64_t copies_;
  int64_t next_ = 0;
  std::vector<float> signs_;
  std::vector<float> x_;
  std::vector<float> y_;
  std::vector<float> scratch_;
  std::vector<uint8_t> prepared_;
  std::vector<uint8_t*> inputs_;
  std::vector<float*> outputs_;
};

}  // namespace tierline
