#include "io/gguf_writer.h"

#include "io/gguf.h"
#include "io/sizes.h"

namespace tierline {
namespace {

class Header {
 public:
  template <class T>
  void Put(T value, size_t size = sizeof(T)) {
    const auto* first = reinterpret_cast<const uint8_t*>(&value);
    bytes.insert(bytes.end(), first, first + size);
  }

  void PutString(std::string_view text) {
    Put<uint64_t>(text.size());
    bytes.insert(bytes.end(), text.begin(), text.end());
  }

  void PutValue(const Value& value) {
    if (value.is_array) Put(static_cast<uint32_t>(ValueType::kArray));
    Put(static_cast<uint32_t>(value.type));
    if (value.is_array)
      Put<uint64_t>(value.integers.size() + value.reals.size() + value.strings.size());
    for (const int64_t integer : value.integers) Put(integer, ValueBytes(value.type));
    for (const double real : value.reals)
      value.type == ValueType::kF32 ? Put(static_cast<float>(real)) : Put(real);
    for (const std::string& text : value.strings) PutString(text);
  }

  std::vector<uint8_t> bytes = {'G', 'G', 'U', 'F', 3, 0, 0, 0};
};

}  // namespace

absl::StatusOr<GgufLayout> GgufLayout::Of(const Metadata& metadata, std::vector<Tensor> tensors) {
  Header header;
  header.Put<uint64_t>(tensors.size());
  header.Put<uint64_t>(metadata.values.size());
  for (const auto& [key, value] : metadata.values) {
    header.PutString(key);
    header.PutValue(value);
  }
  int64_t data_bytes = 0;
  for (Tensor& tensor : tensors) {
    TIERLINE_ASSIGN(tensor.extent.bytes, tensor.ExpectedBytes());
    tensor.extent.offset = data_bytes;
    data_bytes = RoundUp(tensor.extent.end(), kDefaultGgufAlignment);
    header.PutString(tensor.name);
    header.Put(static_cast<uint32_t>(tensor.dims.size()));
    for (const int64_t size : tensor.dims) header.Put(size);
    header.Put<int32_t>(tensor.type->gguf_type);
    header.Put(tensor.extent.offset);
  }
  const int64_t data_start = RoundUp(std::ssize(header.bytes), kDefaultGgufAlignment);
  for (Tensor& tensor : tensors) tensor.extent.offset += data_start;
  return GgufLayout{std::move(header.bytes), std::move(tensors), data_start + data_bytes};
}

absl::StatusOr<std::unique_ptr<GgufWriter>> GgufWriter::Create(const std::filesystem::path& path,
                                                               const Metadata& metadata,
                                                               std::vector<Tensor> tensors) {
  TIERLINE_ASSIGN(GgufLayout layout, GgufLayout::Of(metadata, std::move(tensors)));
  std::unique_ptr<GgufWriter> writer(new GgufWriter);
  writer->tensors_ = std::move(layout.tensors);
  writer->file_bytes_ = layout.file_bytes;
  TIERLINE_ASSIGN(writer->file_, AtomicFile::Create(path, AtomicFile::kShared, 256 * kMiB));
  TIERLINE_TRY(writer->file_->Append(layout.header));
  return writer;
}

absl::Status GgufWriter::Write(int tensor, int64_t offset, std::span<const uint8_t> bytes) {
  const Extent& extent = tensors_[tensor].extent;
  if (offset + std::ssize(bytes) > extent.bytes)
    return BadArgument("too many bytes for tensor '%s'", tensors_[tensor].name);
  return file_->WriteAt(extent.offset + offset, bytes);
}

}  // namespace tierline
