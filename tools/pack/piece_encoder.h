// One thread's way from a band of a source matrix's rows to its bytes in the packed file.
#pragma once

#include "io/resumable_file.h"
#include "io/sizes.h"
#include "kernels/gyro_encoder/encoder.h"
#include "tools/pack/recipe.h"

namespace tierline {

class PieceEncoder {
 public:
  // Its encoder and buffers, and the stack and heap of its thread.
  static constexpr int64_t kMostBytes = 8 * kMiB;

  PieceEncoder(const Recipe& recipe, const ResumableFile& output)
      : recipe_(recipe), output_(output) {}

  // Pieces count from 0 in each.
  absl::Status Run(const Encoding& encoding, int64_t piece);
  absl::Status Run(const Copy& copy, int64_t piece);

 private:
  // Reads rows as the source has them into `bytes_`.
  absl::StatusOr<Matrix> ReadSourceRows(const Weight& weight, int index, int64_t begin,
                                        int64_t end);
  absl::Status Decode(const Encoding& encoding, int index, int64_t begin, int64_t rows);
  absl::Status Write(int tensor, int64_t offset, const void* bytes, int64_t count) const;

  const Recipe& recipe_;
  const ResumableFile& output_;
  std::vector<uint8_t> bytes_ = std::vector<uint8_t>(kPieceBytes);
  std::vector<float> values_ = std::vector<float>(kPieceWeights);
  std::vector<float> row_ = std::vector<float>(kPieceWeights);
  const Codec* gyro_type_ = nullptr;
  std::unique_ptr<GyroEncoder> gyro_;
};

}  // namespace tierline
