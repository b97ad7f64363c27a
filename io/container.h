// The headers of a model's files: named tensors and metadata, with no meaning attached.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/file_source.h"
#include "io/metadata.h"
#include "io/status.h"
#include "kernels/codec.h"

namespace tierline {

// Limits on what a header may claim, all far above any published model.
inline constexpr int64_t kMaxShards = 1 << 14;
inline constexpr int64_t kMaxElements = int64_t{1} << 44;
inline constexpr int64_t kMaxHeaderBytes = int64_t{64} << 20;

struct Tensor {
  std::string name;
  const Codec* type = nullptr;
  std::vector<int64_t> dims;  // Fastest first.
  Extent extent;

  int64_t dim(size_t index) const { return index < dims.size() ? dims[index] : 1; }
  // Checks the dimensions against the type, and returns the size that follows from them.
  absl::StatusOr<int64_t> ExpectedBytes() const;
};

enum class FileFormat : uint8_t { kGguf, kSafetensors };

using Files = std::vector<std::unique_ptr<File>>;

struct Container {
  Files files;
  Metadata metadata;
  std::vector<Tensor> tensors;

  const Tensor* Find(std::string_view name) const;
  absl::StatusOr<std::vector<uint8_t>> ReadAll(const Tensor& tensor) const;
};

// Opens a GGUF (any shard of it), a safetensors file, or a folder of safetensors. Every tensor of
// the result has a name of its own and lies inside its file.
absl::StatusOr<Container> OpenContainer(const std::filesystem::path& path,
                                        const FileSource& source = {});

// For a file of neither format, the error says what it is instead.
absl::StatusOr<FileFormat> DetectFormat(const File& file);

// The parts of a name like "model-00002-of-00005.gguf".
struct ShardName {
  static std::optional<ShardName> Parse(const std::filesystem::path& path);
  std::filesystem::path Sibling(int64_t other_number) const;

  std::string prefix;
  int64_t number;  // From 1.
  int64_t count;
  std::string extension;
};

}  // namespace tierline
