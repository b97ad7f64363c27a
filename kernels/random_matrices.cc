#include "kernels/random_matrices.h"

namespace tierline {

RandomTables::RandomTables(const Codec& codec, Random& random) : spec_(codec.tables) {
  if (spec_ == nullptr) return;
  for (const SharedTensorSpec& tensor : spec_->tensors) {
    const auto index = static_cast<int>(tensors_.size());
    spec_->fill_random(index, random, tensors_.emplace_back(tensor.bytes).data());
  }
  tables_.resize(spec_->bytes);
  Build();
}

std::string_view RandomTables::Build() {
  std::vector<const uint8_t*> pointers;
  pointers.reserve(tensors_.size());
  for (const auto& tensor : tensors_) pointers.push_back(tensor.data());
  return spec_->build(pointers, std::nullopt, tables_.data());
}

int64_t MatrixBytes(const Codec& codec, const Shape& shape) {
  int64_t bytes = 0;
  for (int part = 0; part < codec.part_count(); ++part) bytes += codec.PartBytes(part, shape);
  return bytes;
}

Matrix MakeRandomMatrix(const Codec& codec, const Shape& shape, const RandomTables& tables,
                        Random& random, uint8_t* out) {
  Matrix matrix{.codec = &codec, .shape = shape, .tables = tables.get()};
  for (int part = 0; part < codec.part_count(); ++part) {
    FillRandomPart(codec, shape, part, random, out);
    matrix.parts[part] = out;
    out += codec.PartBytes(part, shape);
  }
  return matrix;
}

}  // namespace tierline
