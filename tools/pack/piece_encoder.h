// One thread's way from a band of a source matrix's rows to its bytes in the packed file.
#pragma once

#include "io/resumable_file.h"
#include "kernels/gyro_encoder/encoder.h"
#include "tools/pack/recipe.h"

namespace tierline {

class PieceEncoder {
 public:
  // Its encoder and buffers, and the stack and heap of its thread.
  static int64_t MostBytes(const Recipe& recipe);

  PieceEncoder(const Recipe& recipe, const ResumableFile& output)
      : recipe_(recipe), output_(output) {}

  // Pieces count from 0 in each.
  absl::Status Run(const Encoding& encoding, int64_t piece);
  absl::Status Run(const Copy& copy, int64_t piece);

 private:
  // A type's parts, for a piece. The second is Q4G128's scales.
  struct Parts {
    uint8_t* operator[](int part) {
      return part == 0 ? codes.data() : reinterpret_cast<uint8_t*>(scales.data());
    }

    std::vector<uint8_t> codes = std::vector<uint8_t>(kPieceWeights / 2);
    std::vector<float> scales = std::vector<float>(kPieceWeights / 128);
  };

  absl::Status TurnTo(const Encoding& encoding);
  // Reads rows as the source has them into `bytes_`.
  absl::StatusOr<Matrix> ReadSourceRows(int index, int64_t begin, int64_t end);
  absl::Status Decode(int index, int64_t begin, int64_t rows);
  absl::Status Encode(std::span<const float> values, Parts& parts);
  absl::Status EncodeWithFeedback(int64_t rows);
  absl::Status Write(int tensor, int64_t offset, const void* bytes, int64_t count) const;

  const Recipe& recipe_;
  const ResumableFile& output_;
  const Encoding* encoding_ = nullptr;
  std::unique_ptr<GyroEncoder> gyro_;
  std::optional<ErrorFeedback> feedback_;
  std::vector<uint8_t> bytes_ = std::vector<uint8_t>(kPieceBytes);
  std::vector<float> values_ = std::vector<float>(kPieceWeights);
  std::vector<float> spare_ = std::vector<float>(kPieceWeights);
  Parts parts_;
  Parts column_;  // One block of each row.
};

}  // namespace tierline
