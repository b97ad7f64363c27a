#include "io/gguf.h"

#include <algorithm>
#include <bit>

#include "io/sizes.h"

namespace tierline {
namespace {

constexpr int64_t kMaxGgufTensors = 1 << 18;
constexpr int64_t kMaxKeys = 1 << 16;
constexpr int64_t kMaxKeyBytes = 1024;
constexpr int64_t kMaxNameBytes = 256;
constexpr int64_t kMaxKeptBytes = 16 * kMiB;
constexpr int64_t kMaxBytesWithTokenizer = 96 * kMiB;

// Reads a header from front to back. After an error it returns zeros, so that callers need only
// look at status() now and then.
class Cursor {
 public:
  explicit Cursor(const File& file) : file_(file) {}

  const absl::Status& status() const { return status_; }
  int64_t position() const { return position_; }

  template <class... Args>
  void Fail(const absl::FormatSpec<Args...>& format, const Args&... args) {
    status_.Update(WithContext(file_.path(), BadFile(format, args...)));
  }

  template <class T>
  T Read() {
    T value{};
    Copy({reinterpret_cast<uint8_t*>(&value), sizeof(T)});
    return value;
  }

  int64_t Count(int64_t most, const char* what) {
    const auto count = Read<uint64_t>();
    if (std::cmp_less_equal(count, most)) return static_cast<int64_t>(count);
    Fail("the header claims %d %s; the limit is %d", count, what, most);
    return 0;
  }

  std::string String(int64_t most) {
    std::string text(Count(most, "bytes in a string"), '\0');
    Copy({reinterpret_cast<uint8_t*>(text.data()), text.size()});
    return text;
  }

  void Skip(int64_t bytes) {
    position_ += bytes;
    if (position_ > file_.size()) status_.Update(file_.EndsEarly(position_));
    if (position_ > kMaxHeaderBytes)
      Fail("the header is longer than %s", FormatSize(kMaxHeaderBytes));
  }

 private:
  void Copy(std::span<uint8_t> out) {
    const int64_t start = position_;
    Skip(std::ssize(out));
    if (status_.ok() && position_ > buffer_start_ + std::ssize(buffer_)) {
      // Starts small, because a model can have a thousand shards with a header of a few lines.
      const int64_t chunk = std::clamp(2 * start, 16 * kKiB, 512 * kKiB);
      buffer_start_ = start;
      buffer_.resize(std::min(std::max(chunk, std::ssize(out)), file_.size() - start));
      status_ = file_.Read(start, buffer_);
    }
    if (status_.ok())
      std::copy_n(buffer_.begin() + (start - buffer_start_), out.size(), out.begin());
  }

  const File& file_;
  absl::Status status_;
  int64_t position_ = 0;
  int64_t buffer_start_ = 0;
  std::vector<uint8_t> buffer_;
};

ValueType ReadType(Cursor& in) {
  const auto type = in.Read<uint32_t>();
  if (type <= static_cast<uint32_t>(ValueType::kF64)) return static_cast<ValueType>(type);
  in.Fail("a metadata value has the unknown type %d", type);
  return ValueType::kU8;
}

void ReadElement(Cursor& in, Value& value) {
  switch (value.type) {
    case ValueType::kU8:
    case ValueType::kBool:
      return value.integers.push_back(in.Read<uint8_t>());
    case ValueType::kI8:
      return value.integers.push_back(in.Read<int8_t>());
    case ValueType::kU16:
      return value.integers.push_back(in.Read<uint16_t>());
    case ValueType::kI16:
      return value.integers.push_back(in.Read<int16_t>());
    case ValueType::kU32:
      return value.integers.push_back(in.Read<uint32_t>());
    case ValueType::kI32:
      return value.integers.push_back(in.Read<int32_t>());
    case ValueType::kF32:
      return value.reals.push_back(in.Read<float>());
    case ValueType::kF64:
      return value.reals.push_back(in.Read<double>());
    case ValueType::kString:
      return value.strings.push_back(in.String(kMaxKeptBytes));
    default:
      return value.integers.push_back(in.Read<int64_t>());
  }
}

Metadata ReadMetadata(Cursor& in, int64_t keys, bool with_tokenizer) {
  const int64_t most_bytes = with_tokenizer ? kMaxBytesWithTokenizer : kMaxKeptBytes;
  Metadata metadata;
  int64_t kept_bytes = 0;
  for (int64_t i = 0; i < keys && in.status().ok(); ++i) {
    const std::string key = in.String(kMaxKeyBytes);
    Value value{ReadType(in)};
    value.is_array = value.type == ValueType::kArray;
    if (value.is_array) value.type = ReadType(in);
    if (value.type == ValueType::kArray) in.Fail("'%s' is an array of arrays", Printable(key));
    const int64_t count = value.is_array ? in.Count(kMaxHeaderBytes, "values in an array") : 1;
    const bool is_text = value.type == ValueType::kString;

    if (!with_tokenizer && key.starts_with("tokenizer.")) {
      in.Skip(count * ValueBytes(value.type));
      for (int64_t k = 0; is_text && k < count && in.status().ok(); ++k) {
        in.Skip(in.Count(kMaxHeaderBytes, "bytes in a string"));
      }
      continue;
    }
    for (int64_t k = 0; k < count && in.status().ok(); ++k) {
      ReadElement(in, value);
      kept_bytes += is_text ? 32 + std::ssize(value.strings.back()) : 8;
      if (kept_bytes > most_bytes)
        in.Fail("the metadata is larger than %s", FormatSize(most_bytes));
    }
    if (!metadata.values.emplace(key, std::move(value)).second)
      in.Fail("key '%s' appears twice", Printable(key));
  }
  return metadata;
}

// Other forks give the same ids to other types, so those of ours need their key.
absl::StatusOr<const Codec*> ResolveType(uint32_t id, const Metadata& metadata,
                                         const std::string& tensor) {
  const Codec* type = FindGgufType(id);
  if (type == nullptr) {
    return Unsupported(
        "tensor '%s' has the unknown type id %d, perhaps from a fork such as ik_llama.cpp",
        Printable(tensor), id);
  }
  if (!type->required_key.empty() && metadata.Integer(type->required_key) != type->required_value) {
    return Unsupported(
        "tensor '%s' has type id %d, which is %s only in a file with %s = %d. Without that it is "
        "one of ik_llama.cpp's types or an older trellis, and Tierline reads neither",
        Printable(tensor), id, type->name, type->required_key, type->required_value);
  }
  return type;
}

struct Shard {
  std::unique_ptr<File> file;
  Metadata metadata;
  std::vector<Tensor> tensors;
  std::vector<uint32_t> type_ids;  // Their meaning depends on the first shard's metadata.
  int64_t alignment = kDefaultGgufAlignment;
};

absl::StatusOr<Shard> ReadShard(const std::filesystem::path& path, const FileSource& source,
                                int64_t earlier_tensors = 0, bool with_tokenizer = false) {
  Shard shard;
  TIERLINE_ASSIGN(shard.file, source.Open(path));
  TIERLINE_ASSIGN(const FileFormat format, DetectFormat(*shard.file));
  if (format != FileFormat::kGguf) return BadFile("%s is not a GGUF file", path.string());
  Cursor in(*shard.file);
  in.Skip(4);
  const auto version = in.Read<uint32_t>();
  if (in.status().ok() && version != 2 && version != 3) {
    return Unsupported(
        "%s is %s; Tierline reads little-endian GGUF 2 and 3", path.string(),
        version >> 24 != 0 ? "big-endian" : absl::StrFormat("GGUF version %d", version));
  }
  const int64_t tensors = in.Count(kMaxGgufTensors, "tensors");
  if (earlier_tensors + tensors > kMaxGgufTensors)
    in.Fail("the shards have more than %d tensors", kMaxGgufTensors);
  shard.metadata = ReadMetadata(in, in.Count(kMaxKeys, "keys"), with_tokenizer);
  for (int64_t i = 0; i < tensors && in.status().ok(); ++i) {
    Tensor& tensor = shard.tensors.emplace_back(Tensor{in.String(kMaxNameBytes)});
    const auto rank = in.Read<uint32_t>();
    if (rank > 4) in.Fail("tensor '%s' has %d dimensions", Printable(tensor.name), rank);
    for (uint32_t k = 0; k < rank && in.status().ok(); ++k)
      tensor.dims.push_back(in.Read<int64_t>());
    shard.type_ids.push_back(in.Read<uint32_t>());
    tensor.extent.offset = in.Count(8 * kMaxElements, "bytes before a tensor");
  }
  shard.alignment = shard.metadata.Integer("general.alignment").value_or(kDefaultGgufAlignment);
  if (shard.alignment > kGiB || shard.alignment <= 0 ||
      !std::has_single_bit(static_cast<uint64_t>(shard.alignment))) {
    in.Fail("general.alignment is %d, not a power of two", shard.alignment);
  }
  TIERLINE_TRY(in.status());
  for (Tensor& tensor : shard.tensors)
    tensor.extent.offset += RoundUp(in.position(), shard.alignment);
  return shard;
}

absl::Status AddTensors(Shard& shard, Container& container) {
  for (size_t i = 0; i < shard.tensors.size(); ++i) {
    Tensor& tensor = shard.tensors[i];
    TIERLINE_ASSIGN(tensor.type, ResolveType(shard.type_ids[i], container.metadata, tensor.name));
    TIERLINE_ASSIGN(tensor.extent.bytes, tensor.ExpectedBytes());
    tensor.extent.file = static_cast<int>(container.files.size());
    if (!tensor.type->required_key.empty() && i + 1 < shard.tensors.size() &&
        shard.tensors[i + 1].extent.offset > RoundUp(tensor.extent.end(), shard.alignment)) {
      return Unsupported(
          "tensor '%s' takes more room than %s does; it may be one of ik_llama.cpp's types",
          Printable(tensor.name), tensor.type->name);
    }
    container.tensors.push_back(std::move(tensor));
  }
  return absl::OkStatus();
}

absl::Status AddShard(Shard shard, Container& container) {
  if (container.files.empty()) container.metadata = std::move(shard.metadata);
  TIERLINE_TRY(WithContext(shard.file->path(), AddTensors(shard, container)));
  container.files.push_back(std::move(shard.file));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Metadata> ReadAllGgufKeys(const std::filesystem::path& path) {
  TIERLINE_ASSIGN(Shard shard, ReadShard(path, {}, 0, true));
  return std::move(shard.metadata);
}

absl::StatusOr<Container> ReadGguf(const std::filesystem::path& path, const FileSource& source) {
  TIERLINE_ASSIGN(Shard given, ReadShard(path, source));
  Container container;
  const int64_t count = given.metadata.Integer("split.count").value_or(1);
  if (count <= 1) {
    TIERLINE_TRY(AddShard(std::move(given), container));
    return container;
  }
  const auto name = ShardName::Parse(path);
  if (!name || name->count != count || count > kMaxShards) {
    return BadFile(
        "%s is one of %d shards, but the others cannot be found: its name does not end like "
        "-00001-of-%05d.gguf",
        path.string(), count, count);
  }
  const auto total = given.metadata.Integer("split.tensors.count");
  std::vector<std::filesystem::path> paths;
  for (int64_t number = 1; number <= count; ++number) paths.push_back(name->Sibling(number));
  source.Expect(paths);
  for (int64_t number = 1; number <= count; ++number) {
    const int64_t earlier = std::ssize(container.tensors) + std::ssize(given.tensors);
    auto shard = number == name->number ? std::exchange(given, {})
                                        : ReadShard(paths[number - 1], source, earlier);
    TIERLINE_TRY(WithContext(absl::StrFormat("shard %d of %d", number, count), shard.status()));
    const Metadata& keys = shard->metadata;
    if (keys.Integer("split.no") != number - 1 || keys.Integer("split.count") != count ||
        keys.Integer("split.tensors.count") != total) {
      return BadFile("%s is not shard %d of the same model as %s", shard->file->path(), number,
                     path.string());
    }
    TIERLINE_TRY(AddShard(*std::move(shard), container));
  }
  if (total && total != std::ssize(container.tensors)) {
    return BadFile(
        "the shards of %s hold %d tensors, not %d; they come from different splits of the model",
        path.string(), container.tensors.size(), *total);
  }
  return container;
}

}  // namespace tierline
