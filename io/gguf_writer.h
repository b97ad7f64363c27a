// Writes a GGUF file as a stream, so that a model never has to fit in memory.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "io/atomic_file.h"
#include "io/container.h"

namespace tierline {

struct GgufLayout {
  // Takes each tensor's name, type and dimensions.
  static absl::StatusOr<GgufLayout> Of(const Metadata& metadata, std::vector<Tensor> tensors);

  std::vector<uint8_t> header;
  std::vector<Tensor> tensors;
  int64_t file_bytes = 0;
};

// Nothing appears at the path until Commit succeeds, and the written pages leave the page cache.
class GgufWriter {
 public:
  static absl::StatusOr<std::unique_ptr<GgufWriter>> Create(const std::filesystem::path& path,
                                                            const Metadata& metadata,
                                                            std::vector<Tensor> tensors);

  int64_t file_bytes() const { return file_bytes_; }

  // Writes `bytes` at `offset` within a tensor. What is never written is a hole, and reads as
  // zeros.
  absl::Status Write(int tensor, int64_t offset, std::span<const uint8_t> bytes);
  absl::Status Commit() { return file_->Commit(file_bytes_); }

 private:
  GgufWriter() = default;

  std::unique_ptr<AtomicFile> file_;
  std::vector<Tensor> tensors_;
  int64_t file_bytes_ = 0;
};

}  // namespace tierline
