#include "tools/pack/piece_encoder.h"

#include <algorithm>
#include <cmath>

#include "kernels/q4g128/codec.h"

namespace tierline {

absl::Status PieceEncoder::Write(int tensor, int64_t offset, const void* bytes,
                                 int64_t count) const {
  return output_.WriteAt(recipe_.layout.tensors[tensor].extent.offset + offset,
                         {static_cast<const uint8_t*>(bytes), static_cast<size_t>(count)});
}

absl::Status PieceEncoder::Run(const Copy& copy, int64_t piece) {
  const int64_t offset = piece * kPieceBytes;
  const int64_t count = std::min(kPieceBytes, copy.from.bytes - offset);
  TIERLINE_TRY(recipe_.source.files[copy.from.file]->Read(copy.from.offset + offset,
                                                          std::span(bytes_).first(count)));
  return Write(copy.tensor, offset, bytes_.data(), count);
}

absl::StatusOr<Matrix> PieceEncoder::ReadSourceRows(const Weight& weight, int index, int64_t begin,
                                                    int64_t end) {
  const Extent extent = weight.RowExtent(index, 0, begin, end);
  TIERLINE_TRY(recipe_.source.files[extent.file]->Read(extent.offset,
                                                       std::span(bytes_).first(extent.bytes)));
  Matrix matrix = weight.Describe(index);
  matrix.parts[0] = bytes_.data();
  matrix.first_row = begin;
  return matrix;
}

absl::Status PieceEncoder::Decode(const Encoding& encoding, int index, int64_t begin,
                                  int64_t rows) {
  const Weight& weight = *encoding.source;
  const int64_t cols = encoding.shape.cols;
  if (!encoding.transposed) {
    TIERLINE_ASSIGN(const Matrix matrix, ReadSourceRows(weight, index, begin, begin + rows));
    for (int64_t row = 0; row < rows; ++row)
      weight.codec->decode_row(matrix, begin + row, &values_[row * cols]);
    return absl::OkStatus();
  }
  for (int64_t col = 0; col < cols;) {
    const int64_t end = std::min(cols, col + kPieceWeights / weight.cols);
    TIERLINE_ASSIGN(const Matrix matrix, ReadSourceRows(weight, index, col, end));
    for (; col < end; ++col) {
      weight.codec->decode_row(matrix, col, row_.data());
      for (int64_t row = 0; row < rows; ++row) values_[row * cols + col] = row_[begin + row];
    }
  }
  return absl::OkStatus();
}

absl::Status PieceEncoder::Run(const Encoding& encoding, int64_t piece) {
  const auto index = static_cast<int>(piece / encoding.pieces_per_matrix());
  const int64_t begin = piece % encoding.pieces_per_matrix() * encoding.rows_per_piece();
  const int64_t rows = std::min(encoding.rows_per_piece(), encoding.shape.rows - begin);
  const int64_t cols = encoding.shape.cols;
  if (piece == 0 && encoding.scales_tensor >= 0) {
    std::ranges::transform(encoding.factors, row_.begin(), [](float factor) { return 1 / factor; });
    TIERLINE_TRY(Write(encoding.scales_tensor, 0, row_.data(), 4 * cols));
  }

  TIERLINE_TRY(Decode(encoding, index, begin, rows));
  const std::span values = std::span(values_).first(rows * cols);
  // The scalar definition, so that the file does not depend on the CPU.
  const Rotation rotation{Hadamard::kSymmetric, false, 128,
                          reinterpret_cast<const uint8_t*>(encoding.factors.data())};
  for (int64_t row = 0; row < rows && !encoding.factors.empty(); ++row)
    RotateScalar(rotation, Side::kInput, &values[row * cols], cols, &values[row * cols]);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    return BadArgument("'%s' holds a value that is not finite", Printable(encoding.source->name));

  const Codec& type = *encoding.type;
  if (!IsGyro(type)) {
    EncodeQ4G128(values.data(), std::ssize(values), bytes_.data(), row_.data());
  } else {
    if (std::exchange(gyro_type_, &type) != &type)
      gyro_ = std::make_unique<GyroEncoder>(type, BestIsa());
    if (!gyro_->Encode(values.data(), std::ssize(values), bytes_.data()))
      return BadArgument("'%s' has weights too large for %s", Printable(encoding.source->name),
                         type.name);
  }
  const std::array<const void*, 2> parts = {bytes_.data(), row_.data()};
  for (int part = 0; part < type.part_count(); ++part) {
    TIERLINE_TRY(Write(encoding.first_tensor + part,
                       type.PartBytes(part, {index * encoding.shape.rows + begin, cols}),
                       parts[part], type.PartBytes(part, {rows, cols})));
  }
  return absl::OkStatus();
}

}  // namespace tierline
