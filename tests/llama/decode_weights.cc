// Writes every weight of a model to stdout as F32 with its rotations undone, in the manifest's
// order.
#include <cstdio>

#include "io/manifest.h"
#include "kernels/vector_ops.h"
#include "kernels/whole_product.h"

namespace tierline {
namespace {

// W = out * codes * in, so a row takes the transpose of `in`, and a column takes `out`.
std::vector<float> Dense(const Matrix& matrix) {
  std::vector<float> weights = DecodeAll(matrix);
  const auto [rows, cols, rate] = matrix.shape;
  const auto own = matrix.codec->rotation;
  Rotation in = own != nullptr ? own(matrix, Side::kInput) : matrix.input_rotation;
  if (in.family == Hadamard::kSkewTransposed) in.family = Hadamard::kSkew;
  const auto rotate = VectorOpsFor(BestIsa()).rotate;
  for (int64_t row = 0; in.family != Hadamard::kNone && row < rows; ++row)
    rotate(in, Side::kOutput, &weights[row * cols], cols, &weights[row * cols]);
  if (own == nullptr) return weights;
  constexpr int64_t kAtOnce = 16;
  std::vector<float> columns(kAtOnce * rows);
  for (int64_t col = 0; col < cols; col += kAtOnce) {
    const auto exchange = [&, height = rows, width = cols] {
      for (int64_t row = 0; row < height; ++row) {
        for (int64_t i = 0; i < kAtOnce; ++i)
          std::swap(columns[i * height + row], weights[row * width + col + i]);
      }
    };
    exchange();
    for (int64_t i = 0; i < kAtOnce; ++i)
      rotate(own(matrix, Side::kOutput), Side::kOutput, &columns[i * rows], rows,
             &columns[i * rows]);
    exchange();
  }
  return weights;
}

absl::Status DecodeWeights(const char* path) {
  TIERLINE_ASSIGN(const Manifest manifest, Manifest::Open(path));
  for (const Weight& weight : manifest.weights) {
    for (int index = 0; index < weight.count(); ++index) {
      Matrix matrix = weight.Describe(index);
      std::array<std::vector<uint8_t>, kMaxParts> parts;
      for (int part = 0; part < weight.codec->part_count(); ++part) {
        const Extent& extent = weight.matrices[index].parts[part];
        parts[part].resize(extent.bytes);
        TIERLINE_TRY(manifest.files[extent.file]->Read(extent.offset, parts[part]));
        matrix.parts[part] = parts[part].data();
      }
      const std::vector<float> values = Dense(matrix);
      std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tierline

int main(int argc, char** argv) {
  return argc == 2 && tierline::DecodeWeights(argv[1]).ok() ? 0 : 1;
}
