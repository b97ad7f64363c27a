#include "tools/pack/piece_encoder.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "io/sizes.h"
#include "kernels/q4g128/codec.h"

namespace tierline {

int64_t PieceEncoder::MostBytes(const Recipe& recipe) {
  int64_t widest = 0;
  for (const Encoding& encoding : recipe.encodings)
    widest = std::max(widest, encoding.calibrated ? encoding.shape.cols : 0);
  return 8 * kMiB + 2 * ErrorFeedback::MostBytes(widest);
}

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

absl::StatusOr<Matrix> PieceEncoder::ReadSourceRows(int index, int64_t begin, int64_t end) {
  const Weight& weight = *encoding_->source;
  const Extent extent = weight.RowExtent(index, 0, begin, end);
  TIERLINE_TRY(recipe_.source.files[extent.file]->Read(extent.offset,
                                                       std::span(bytes_).first(extent.bytes)));
  Matrix matrix = weight.Describe(index);
  matrix.parts[0] = bytes_.data();
  matrix.first_row = begin;
  return matrix;
}

absl::Status PieceEncoder::Decode(int index, int64_t begin, int64_t rows) {
  const Encoding& encoding = *encoding_;
  const Weight& weight = *encoding.source;
  const int64_t cols = encoding.shape.cols;
  if (!encoding.transposed) {
    TIERLINE_ASSIGN(const Matrix matrix, ReadSourceRows(index, begin, begin + rows));
    for (int64_t row = 0; row < rows; ++row)
      weight.codec->decode_row(matrix, begin + row, &values_[row * cols]);
    return absl::OkStatus();
  }
  for (int64_t col = 0; col < cols;) {
    const int64_t end = std::min(cols, col + kPieceWeights / weight.cols);
    TIERLINE_ASSIGN(const Matrix matrix, ReadSourceRows(index, col, end));
    for (; col < end; ++col) {
      weight.codec->decode_row(matrix, col, spare_.data());
      for (int64_t row = 0; row < rows; ++row) values_[row * cols + col] = spare_[begin + row];
    }
  }
  return absl::OkStatus();
}

absl::Status PieceEncoder::TurnTo(const Encoding& encoding) {
  if (encoding_ == &encoding) return absl::OkStatus();
  if (IsGyro(*encoding.type) && (encoding_ == nullptr || encoding_->type != encoding.type)) {
    gyro_.reset();
    gyro_ = std::make_unique<GyroEncoder>(*encoding.type, BestIsa());
  }
  feedback_.reset();
  encoding_ = nullptr;
  if (encoding.calibrated) {
    TIERLINE_ASSIGN(InputMoments moments,
                    recipe_.calibration->Moments(encoding.source->name, encoding.factors));
    if (!moments.directions.empty()) feedback_.emplace(std::move(moments));
  }
  encoding_ = &encoding;
  return absl::OkStatus();
}

absl::Status PieceEncoder::Encode(std::span<const float> values, Parts& parts) {
  const std::string& name = encoding_->source->name;
  if (std::ranges::count_if(values, [](float value) { return std::abs(value) <= FLT_MAX; }) !=
      std::ssize(values))
    return BadArgument("'%s' holds a value that is not finite", Printable(name));
  if (!IsGyro(*encoding_->type)) {
    EncodeQ4G128(values.data(), std::ssize(values), parts.codes.data(), parts.scales.data());
  } else if (!gyro_->Encode(values.data(), std::ssize(values), parts.codes.data())) {
    return BadArgument("'%s' has weights too large for %s", Printable(name), encoding_->type->name);
  }
  return absl::OkStatus();
}

absl::Status PieceEncoder::EncodeWithFeedback(int64_t rows) {
  const Codec& type = *encoding_->type;
  const int64_t cols = encoding_->shape.cols;
  std::vector<float> residuals(rows * feedback_->rank());
  const auto residual = [&](int64_t row) {
    return std::span(residuals).subspan(row * feedback_->rank(), feedback_->rank());
  };
  const Matrix coded{.codec = &type, .shape = {rows, 128}, .parts = {column_[0], column_[1]}};
  for (int64_t col = 0; col < cols; col += 128) {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(&values_[row * cols + col], 128, &spare_[row * 128]);
      feedback_->Adjust(col, residual(row), &spare_[row * 128]);
    }
    TIERLINE_TRY(Encode(std::span(spare_).first(rows * 128), column_));
    for (int64_t row = 0; row < rows; ++row) {
      std::array<float, 128> errors{};
      type.decode_row(coded, row, errors.data());
      for (int i = 0; i < 128; ++i) errors[i] -= values_[row * cols + col + i];
      feedback_->Add(col, errors.data(), residual(row));
      for (int part = 0; part < type.part_count(); ++part) {
        const int64_t bytes = type.PartBytes(part, {1, 128});
        std::copy_n(column_[part] + row * bytes, bytes,
                    parts_[part] + (row * cols + col) / 128 * bytes);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status PieceEncoder::Run(const Encoding& encoding, int64_t piece) {
  TIERLINE_TRY(TurnTo(encoding));
  const auto index = static_cast<int>(piece / encoding.pieces_per_matrix());
  const int64_t begin = piece % encoding.pieces_per_matrix() * encoding.rows_per_piece();
  const int64_t rows = std::min(encoding.rows_per_piece(), encoding.shape.rows - begin);
  const int64_t cols = encoding.shape.cols;
  if (piece == 0 && encoding.scales_tensor >= 0) {
    std::ranges::transform(encoding.factors, spare_.begin(),
                           [](float factor) { return 1 / factor; });
    TIERLINE_TRY(Write(encoding.scales_tensor, 0, spare_.data(), 4 * cols));
  }

  TIERLINE_TRY(Decode(index, begin, rows));
  // The scalar definition, so that the file does not depend on the CPU.
  for (int64_t row = 0; row < rows && !encoding.factors.empty(); ++row)
    RotateScalar(BlockRotation(encoding.factors), Side::kInput, &values_[row * cols], cols,
                 &values_[row * cols]);
  TIERLINE_TRY(feedback_ ? EncodeWithFeedback(rows)
                         : Encode(std::span(values_).first(rows * cols), parts_));
  const Codec& type = *encoding.type;
  for (int part = 0; part < type.part_count(); ++part) {
    TIERLINE_TRY(Write(encoding.first_tensor + part,
                       type.PartBytes(part, {index * encoding.shape.rows + begin, cols}),
                       parts_[part], type.PartBytes(part, {rows, cols})));
  }
  return absl::OkStatus();
}

}  // namespace tierline
