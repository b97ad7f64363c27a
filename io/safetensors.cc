#include "io/safetensors.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "io/sizes.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

absl::Status NativeMach2(const fs::path& path) {
  return Unsupported(
      "%s is Mach-2's native safetensors release, whose layout is not published. Use the same "
      "model's GGUF, Mach-2-Additive-Medium.mach1.gguf",
      path.string());
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

absl::StatusOr<std::string> ReadText(const File& file, int64_t offset, uint64_t bytes) {
  if (bytes > kMaxHeaderBytes) {
    return BadFile("%s: the header is longer than %s", file.path(), FormatSize(kMaxHeaderBytes));
  }
  std::string text(bytes, '\0');
  TIERLINE_TRY(file.Read(offset, {reinterpret_cast<uint8_t*>(text.data()), text.size()}));
  return text;
}

absl::StatusOr<Json> ParseObject(const File& file, const std::string& text) {
  try {
    Json json = Json::parse(text);
    if (json.is_object()) return json;
    return BadFile("%s does not hold a JSON object", file.path());
  } catch (const Json::exception& error) {
    return BadFile("%s is not valid JSON: %s", file.path(), Printable(error.what()));
  }
}

absl::StatusOr<Json> ReadJsonFile(const fs::path& path) {
  TIERLINE_ASSIGN(const auto file, File::Open(path));
  TIERLINE_ASSIGN(const std::string text, ReadText(*file, 0, file->size()));
  // Python writes these for numbers that JSON cannot express.
  return ParseObject(
      *file, absl::StrReplaceAll(
                 text, {{" Infinity", " null"}, {" -Infinity", " null"}, {" NaN", " null"}}));
}

// Nothing, unless `object[key]` is an array of integers from 0 to far beyond any real size.
std::optional<std::vector<int64_t>> Sizes(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *found) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > 8 * kMaxElements) return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Tensor> ParseTensor(const std::string& name, const Json& entry) {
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

absl::Status AddFile(const fs::path& path, Container& container) {
  TIERLINE_ASSIGN(auto file, File::Open(path));
  TIERLINE_ASSIGN(const FileFormat format, DetectFormat(*file));
  if (format != FileFormat::kSafetensors)
    return BadFile("%s is not a safetensors file", path.string());
  std::array<uint8_t, 8> length_bytes{};
  TIERLINE_TRY(file->Read(0, length_bytes));
  const auto length = LoadAs<uint64_t>(length_bytes.data());
  TIERLINE_ASSIGN(const std::string text, ReadText(*file, 8, length));
  TIERLINE_ASSIGN(const Json header, ParseObject(*file, text));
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
    tensor->extent.offset += 8 + static_cast<int64_t>(length);
    container.tensors.push_back(*std::move(tensor));
  }
  container.files.push_back(std::move(file));
  return absl::OkStatus();
}

absl::Status AddConfig(const fs::path& path, Metadata& metadata) {
  if (!Exists(path)) return absl::OkStatus();
  TIERLINE_ASSIGN(const Json root, ReadJsonFile(path));
  if (const auto type = root.find("model_type"); type != root.end() && type->is_string()) {
    metadata.values["general.architecture"] = Value::String(type->get<std::string>());
  }
  const Json& config = root.contains("text_config") ? root.at("text_config") : root;
  if (const auto end = config.find("eos_token_id"); end != config.end()) {
    const Json& id = end->is_array() && !end->empty() ? end->front() : *end;
    if (id.is_number_unsigned())
      metadata.values[metadata.ModelKey("ple.eos_token_id")] = Value::Integer(id.get<int64_t>());
  }
  const auto used = config.find("num_experts_per_tok");
  if (used == config.end() || used->is_null()) return absl::OkStatus();
  if (!used->is_number_unsigned())
    return BadFile("%s: num_experts_per_tok must be an integer", path.string());
  metadata.values[metadata.ModelKey("expert_used_count")] = Value::Integer(used->get<int64_t>());
  return absl::OkStatus();
}

absl::StatusOr<Container> ReadFiles(const std::set<fs::path>& paths, const fs::path& folder) {
  if (std::ssize(paths) > kMaxShards)
    return BadFile("%s has more than %d shards", folder.string(), kMaxShards);
  Container container;
  for (const fs::path& path : paths) TIERLINE_TRY(AddFile(path, container));
  TIERLINE_TRY(AddConfig(folder / "config.json", container.metadata));
  return container;
}

// The file, and all that its name says belong with it.
void AddWithSiblings(const fs::path& path, std::set<fs::path>& paths) {
  const auto name = ShardName::Parse(path);
  // Some publishers number their shards from 0, or give the last number instead of the count.
  if (!paths.insert(path).second || !name) return;
  for (int64_t number = 0; number <= name->count; ++number) {
    const bool from_zero = Exists(name->Sibling(0));
    const bool optional = number == 0 || (from_zero && number == name->count);
    if (!optional || Exists(name->Sibling(number))) paths.insert(name->Sibling(number));
  }
}

absl::StatusOr<std::set<fs::path>> IndexedFiles(const fs::path& index) {
  TIERLINE_ASSIGN(const Json json, ReadJsonFile(index));
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty())
    return BadFile("%s has no weight_map", index.string());
  std::set<fs::path> paths;
  for (const Json& entry : *map) {
    const std::string name = entry.is_string() ? entry.get<std::string>() : "";
    if (name.empty() || name.find('/') != std::string::npos || name != Printable(name)) {
      return BadFile("%s names '%s', which is not a file in its folder", index.string(),
                     Printable(name));
    }
    paths.insert(index.parent_path() / name);
  }
  return paths;
}

}  // namespace

absl::StatusOr<Container> ReadSafetensors(const fs::path& path) {
  std::set<fs::path> paths;
  AddWithSiblings(path, paths);
  return ReadFiles(paths, path.parent_path());
}

absl::StatusOr<Container> ReadSafetensorsFolder(const fs::path& folder) {
  if (Exists(folder / "packed/experts")) return NativeMach2(folder);
  if (Exists(folder / "model.safetensors")) return ReadSafetensors(folder / "model.safetensors");
  std::set<fs::path> paths;
  if (const fs::path index = folder / "model.safetensors.index.json"; Exists(index)) {
    TIERLINE_ASSIGN(paths, IndexedFiles(index));
    return ReadFiles(paths, folder);
  }
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    // Copies made on a Mac hold a hidden "._" twin of every file.
    const bool hidden = entry.path().filename().string().starts_with(".");
    if (!hidden && entry.path().extension() == ".safetensors") AddWithSiblings(entry.path(), paths);
  }
  if (error) return SystemError(error.value(), "cannot list " + folder.string());
  if (paths.empty()) {
    return BadFile("%s holds no .safetensors file; for a GGUF model, name the file itself",
                   folder.string());
  }
  return ReadFiles(paths, folder);
}

}  // namespace tierline
