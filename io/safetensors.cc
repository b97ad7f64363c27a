#include "io/safetensors.h"

#include <algorithm>
#include <set>

#include "io/checkpoint_config.h"
#include "io/json_file.h"
#include "io/sizes.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxTensors = 1 << 20;
constexpr int64_t kMaxBytesOfAllHeaders = 2 * kMaxHeaderBytes;

absl::Status TooManyShards(const fs::path& path) {
  return BadFile("%s is of a model with more than %d shards", path.string(), kMaxShards);
}

absl::Status NativeMach2(const fs::path& path) {
  return Unsupported(
      "%s is Mach-2's native safetensors release, whose layout is not published. Use the same "
      "model's GGUF, Mach-2-Additive-Medium.mach1.gguf",
      path.string());
}

// Nothing, unless `object[key]` is an array of integers from 0 to far beyond any real size.
std::optional<std::vector<int64_t>> Sizes(const FileJson& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const FileJson& item : *found) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > 8 * kMaxElements) return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Tensor> ParseTensor(const std::string& name, const FileJson& entry) {
  const auto shape = Sizes(entry, "shape");
  const auto offsets = Sizes(entry, "data_offsets");
  const auto dtype = entry.find("dtype");
  if (!shape || !offsets || offsets->size() != 2 || dtype == entry.end() || !dtype->is_string()) {
    return BadFile("tensor '%s' lacks a valid dtype, shape or data_offsets", Printable(name));
  }
  Tensor tensor{name,
                FindCodec(dtype->get<std::string>()),
                {shape->rbegin(), shape->rend()},
                {0, (*offsets)[0], (*offsets)[1] - (*offsets)[0]}};
  if (tensor.type == nullptr || tensor.type->block_cols != 1) {
    return Unsupported("tensor '%s' has the unknown dtype '%s'", Printable(name),
                       Printable(dtype->get<std::string>()));
  }
  TIERLINE_ASSIGN(const int64_t bytes, tensor.ExpectedBytes());
  if (bytes != tensor.extent.bytes) {
    return BadFile("tensor '%s' has %d bytes, but its shape needs %d", Printable(name),
                   tensor.extent.bytes, bytes);
  }
  return tensor;
}

struct HeaderText {
  std::unique_ptr<File> file;
  std::string text;
};

// Parsing takes ten times the room of the text, so every file is checked before any is parsed.
absl::StatusOr<std::vector<HeaderText>> ReadHeaderTexts(const std::set<fs::path>& paths,
                                                        const FileSource& source) {
  std::vector<HeaderText> headers;
  uint64_t bytes_left = kMaxBytesOfAllHeaders;
  int64_t tensors = 0;
  for (const fs::path& path : paths) {
    TIERLINE_ASSIGN(auto file, source.Open(path));
    TIERLINE_ASSIGN(const FileFormat format, DetectFormat(*file));
    if (format != FileFormat::kSafetensors)
      return BadFile("%s is not a safetensors file", path.string());
    std::array<uint8_t, 8> length_bytes{};
    TIERLINE_TRY(file->Read(0, length_bytes));
    const auto length = LoadAs<uint64_t>(length_bytes.data());
    if (length <= kMaxHeaderBytes && length > bytes_left) {
      return BadFile("%s takes the model's headers past %s", path.string(),
                     FormatSize(kMaxBytesOfAllHeaders));
    }
    TIERLINE_ASSIGN(std::string text, ReadText(*file, 8, length));
    TIERLINE_ASSIGN(const int64_t entries, CheckJsonLimits(file->path(), text));
    bytes_left -= length;
    tensors += entries;
    if (tensors > kMaxTensors)
      return BadFile("%s takes the model past %d tensors", path.string(), kMaxTensors);
    headers.push_back({std::move(file), std::move(text)});
  }
  return headers;
}

absl::Status AddFile(HeaderText read, Container& container) {
  const fs::path path = read.file->path();
  TIERLINE_ASSIGN(const FileJson header, ParseJsonObject(path.string(), read.text));
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.items()) {
        if (!value.is_string()) continue;
        if (key == "format" && value == "fn_packed_v2") return NativeMach2(path);
        container.metadata.values.emplace(key, Value::String(value.get<std::string>()));
      }
      continue;
    }
    if (name.ends_with("|trellis")) return NativeMach2(path);
    auto tensor = ParseTensor(name, entry);
    TIERLINE_TRY(WithContext(path.string(), tensor.status()));
    tensor->extent.file = static_cast<int>(container.files.size());
    tensor->extent.offset += 8 + std::ssize(read.text);
    container.tensors.push_back(*std::move(tensor));
  }
  container.files.push_back(std::move(read.file));
  return absl::OkStatus();
}

absl::StatusOr<Container> ReadFiles(const std::set<fs::path>& paths, const fs::path& folder,
                                    const FileSource& source) {
  if (std::ssize(paths) > kMaxShards) return TooManyShards(*paths.begin());
  Container container;
  source.Expect(std::vector(paths.begin(), paths.end()));
  // First, so that a config past the limits is refused at once. Its keys win over the files'.
  if (source.Exists(folder / "config.json")) {
    TIERLINE_ASSIGN(const auto config, source.Open(folder / "config.json"));
    TIERLINE_TRY(AddCheckpointConfig(*config, container.metadata));
  }
  TIERLINE_ASSIGN(std::vector<HeaderText> headers, ReadHeaderTexts(paths, source));
  for (HeaderText& header : headers) TIERLINE_TRY(AddFile(std::move(header), container));
  return container;
}

// The file, and all that its name says belong with it.
void AddWithSiblings(const fs::path& path, const FileSource& source, std::set<fs::path>& paths) {
  const auto name = ShardName::Parse(path);
  // Some publishers number their shards from 0, or give the last number instead of the count.
  if (!paths.insert(path).second || !name) return;
  const bool from_zero = source.Exists(name->Sibling(0));
  for (int64_t number = 0; number <= name->count && std::ssize(paths) <= kMaxShards; ++number) {
    const bool optional = number == 0 || (from_zero && number == name->count);
    if (!optional || source.Exists(name->Sibling(number))) paths.insert(name->Sibling(number));
  }
}

absl::StatusOr<std::set<fs::path>> IndexedFiles(const fs::path& index, const FileSource& source) {
  TIERLINE_ASSIGN(const auto file, source.Open(index));
  // Only the files' names are kept. With the tensors', a long index would take hundreds of MB.
  using Event = FileJson::parse_event_t;
  std::set<std::string> names;
  bool in_map = false;
  const auto collect = [&](int depth, Event event, const FileJson& value) {
    if (depth == 1 && event != Event::object_start)
      in_map = event == Event::key && value == "weight_map";
    if (in_map && depth == 2 && event != Event::key && std::ssize(names) <= kMaxShards)
      names.insert(value.is_string() ? value.get<std::string>() : "");
    return event != Event::key;
  };
  TIERLINE_TRY(ReadJsonObject(*file, collect).status());
  if (names.empty()) return BadFile("%s has no weight_map", index.string());
  if (std::ssize(names) > kMaxShards) return TooManyShards(index);
  std::set<fs::path> paths;
  for (const std::string& name : names) {
    if (name.empty() || name.find('/') != std::string::npos || name != Printable(name)) {
      return BadFile("%s names '%s', which is not a file in its folder", index.string(),
                     Printable(name));
    }
    paths.insert(index.parent_path() / name);
  }
  return paths;
}

}  // namespace

absl::StatusOr<Container> ReadSafetensors(const fs::path& path, const FileSource& source) {
  std::set<fs::path> paths;
  AddWithSiblings(path, source, paths);
  return ReadFiles(paths, path.parent_path(), source);
}

absl::StatusOr<Container> ReadSafetensorsFolder(const fs::path& folder, const FileSource& source) {
  if (source.IsFolder(folder / "packed/experts")) return NativeMach2(folder);
  if (source.Exists(folder / "model.safetensors"))
    return ReadSafetensors(folder / "model.safetensors", source);
  std::set<fs::path> paths;
  if (const fs::path index = folder / "model.safetensors.index.json"; source.Exists(index)) {
    TIERLINE_ASSIGN(paths, IndexedFiles(index, source));
    return ReadFiles(paths, folder, source);
  }
  TIERLINE_ASSIGN(const std::vector<fs::path> entries, source.List(folder));
  for (const fs::path& entry : entries) {
    // Copies made on a Mac hold a hidden "._" twin of every file.
    const bool hidden = entry.filename().string().starts_with(".");
    if (!hidden && entry.extension() == ".safetensors") AddWithSiblings(entry, source, paths);
  }
  if (paths.empty()) {
    return BadFile("%s holds no .safetensors file; for a GGUF model, name the file itself",
                   folder.string());
  }
  return ReadFiles(paths, folder, source);
}

}  // namespace tierline
