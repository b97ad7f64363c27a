#include "kernels/codec.h"

#include <algorithm>

namespace tierline {

const uint8_t* RowData(const Matrix& matrix, int part, int64_t row) {
  const Shape before{row - matrix.first_row, matrix.shape.cols, matrix.shape.rate};
  return matrix.parts[part] + matrix.codec->PartBytes(part, before);
}

std::string_view ShapeProblem(const Codec& codec, const Shape& shape) {
  if (shape.cols % codec.block_cols != 0) return "its rows are not a whole number of blocks";
  if (shape.rows % codec.row_step != 0) return "its rows are not a whole number of tiles";
  if (codec.rotation != nullptr &&
      (HadamardRadix(shape.rows) == 0 || HadamardRadix(shape.cols) == 0)) {
    return "each side must be 1, 12 or 20 times a power of two";
  }
  return {};
}

const Codec* FindCodec(std::string_view name) {
  const auto found = std::ranges::find(AllCodecs(), name, &Codec::name);
  return found == AllCodecs().end() ? nullptr : *found;
}

const Codec* FindGgufType(int64_t id) {
  const auto found = std::ranges::find(AllCodecs(), id, &Codec::gguf_type);
  return id < 0 || found == AllCodecs().end() ? nullptr : *found;
}

}  // namespace tierline
