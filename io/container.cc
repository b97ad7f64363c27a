#include "io/container.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>

#include "io/gguf.h"
#include "io/safetensors.h"

namespace tierline {
namespace {

// Says what a file is, when it is something that people end up with instead of a model.
absl::Status NotAModel(const File& file, std::string_view start) {
  const std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(start)));
  const char* kind = "neither a GGUF nor a safetensors file";
  if (start.empty()) {
    kind = "empty";
  } else if (text.starts_with("version https://git-lfs")) {
    kind = "a Git LFS pointer, not the model itself; run 'git lfs pull'";
  } else if (text.starts_with("<") || text.find("<html") != std::string::npos) {
    kind = "a web page, not a model; the download probably failed";
  } else if (text.starts_with("pk")) {
    kind = "a zip archive or a PyTorch pickle; Tierline reads GGUF and safetensors";
  }
  return BadFile("%s is %s", file.path(), kind);
}

absl::Status CheckTensors(const Container& container) {
  absl::flat_hash_set<std::string_view> names;
  std::vector<const Tensor*> by_place;
  for (const Tensor& tensor : container.tensors) {
    const File& file = *container.files[tensor.extent.file];
    if (!names.insert(tensor.name).second) {
      return BadFile("%s: tensor '%s' appears twice", file.path(), Printable(tensor.name));
    }
    if (tensor.extent.end() > file.size()) return file.EndsEarly(tensor.extent.end());
    if (tensor.extent.bytes > 0) by_place.push_back(&tensor);
  }
  std::ranges::sort(by_place, {},
                    [](const Tensor* t) { return std::pair(t->extent.file, t->extent.offset); });
  const auto overlap = std::ranges::adjacent_find(by_place, [](const Tensor* a, const Tensor* b) {
    return a->extent.file == b->extent.file && a->extent.end() > b->extent.offset;
  });
  if (overlap != by_place.end()) {
    return BadFile("%s: tensors '%s' and '%s' overlap",
                   container.files[overlap[0]->extent.file]->path(), Printable(overlap[0]->name),
                   Printable(overlap[1]->name));
  }
  return absl::OkStatus();
}

absl::StatusOr<Container> ReadHeaders(const std::filesystem::path& path, const FileSource& source) {
  if (source.IsFolder(path)) return ReadSafetensorsFolder(path, source);
  TIERLINE_ASSIGN(const auto file, source.Open(path));
  TIERLINE_ASSIGN(const FileFormat format, DetectFormat(*file));
  return format == FileFormat::kGguf ? ReadGguf(path, source) : ReadSafetensors(path, source);
}

}  // namespace

absl::StatusOr<FileFormat> DetectFormat(const File& file) {
  std::string start(std::min<int64_t>(file.size(), 256), '\0');
  TIERLINE_TRY(file.Read(0, {reinterpret_cast<uint8_t*>(start.data()), start.size()}));
  if (start.starts_with("GGUF")) return FileFormat::kGguf;
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{') return FileFormat::kSafetensors;
  return NotAModel(file, start);
}

absl::StatusOr<int64_t> Tensor::ExpectedBytes() const {
  int64_t elements = 1;
  for (const int64_t size : dims) {
    if (size < 0 || __builtin_mul_overflow(elements, size, &elements) ||
        std::max(size, elements) > kMaxElements) {
      return BadFile("tensor '%s' has impossible dimensions", Printable(name));
    }
  }
  if (dim(0) % type->block_cols != 0) {
    return BadFile("tensor '%s' has rows of %d, which %s cannot store in blocks of %d",
                   Printable(name), dim(0), type->name, type->block_cols);
  }
  return elements / type->block_cols * type->block_bytes;
}

const Tensor* Container::Find(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  return found == tensors.end() ? nullptr : &*found;
}

absl::StatusOr<std::vector<uint8_t>> Container::ReadAll(const Tensor& tensor) const {
  std::vector<uint8_t> bytes(tensor.extent.bytes);
  TIERLINE_TRY(files[tensor.extent.file]->Read(tensor.extent.offset, bytes));
  return bytes;
}

absl::StatusOr<Container> OpenContainer(const std::filesystem::path& path,
                                        const FileSource& source) {
  TIERLINE_ASSIGN(Container container, ReadHeaders(path, source));
  TIERLINE_TRY(CheckTensors(container));
  return container;
}

std::optional<ShardName> ShardName::Parse(const std::filesystem::path& path) {
  constexpr size_t kLength = std::string_view("-00001-of-00002").size();
  const std::string stem = (path.parent_path() / path.stem()).string();
  if (stem.size() < kLength) return std::nullopt;
  const size_t start = stem.size() - kLength;
  ShardName name{stem.substr(0, start), 0, 0, path.extension().string()};
  const bool parsed = absl::SimpleAtoi(stem.substr(start + 1, 5), &name.number) &&
                      absl::SimpleAtoi(stem.substr(start + 10), &name.count);
  return parsed && name.Sibling(name.number) == path ? std::optional(name) : std::nullopt;
}

std::filesystem::path ShardName::Sibling(int64_t other_number) const {
  return absl::StrFormat("%s-%05d-of-%05d%s", prefix, other_number, count, extension);
}

}  // namespace tierline
