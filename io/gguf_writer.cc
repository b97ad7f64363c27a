#include "io/gguf_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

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

absl::StatusOr<std::unique_ptr<GgufWriter>> GgufWriter::Create(const std::filesystem::path& path,
                                                               const Metadata& metadata,
                                                               std::vector<Tensor> tensors) {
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

  std::unique_ptr<GgufWriter> writer(new GgufWriter);
  writer->path_ = path;
  writer->tensors_ = std::move(tensors);
  writer->file_bytes_ = data_start + data_bytes;
  const std::string temporary = absl::StrFormat("%s.%d.partial", path.string(), getpid());
  writer->descriptor_ = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (writer->descriptor_ < 0) return writer->Failure();
  writer->temporary_path_ = temporary;
  TIERLINE_TRY(writer->WriteAt(0, header.bytes));
  return writer;
}

GgufWriter::~GgufWriter() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

absl::Status GgufWriter::Write(int tensor, int64_t offset, std::span<const uint8_t> bytes) {
  const Extent& extent = tensors_[tensor].extent;
  if (offset + std::ssize(bytes) > extent.bytes)
    return BadArgument("too many bytes for tensor '%s'", tensors_[tensor].name);
  return WriteAt(extent.offset + offset, bytes);
}

absl::Status GgufWriter::Commit() {
  if (ftruncate(descriptor_, file_bytes_) != 0) return Failure();
  TIERLINE_TRY(Flush());
  if (rename(temporary_path_.c_str(), path_.c_str()) != 0) return Failure();
  temporary_path_.clear();
  return absl::OkStatus();
}

absl::Status GgufWriter::WriteAt(int64_t offset, std::span<const uint8_t> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0) return Failure();
    // Starts the drive now, so that Flush finds little left to wait for.
    sync_file_range(descriptor_, offset, written, SYNC_FILE_RANGE_WRITE);
    bytes = bytes.subspan(written);
    offset += written;
    unflushed_bytes_ += written;
  }
  return unflushed_bytes_ < 256 * kMiB ? absl::OkStatus() : Flush();
}

absl::Status GgufWriter::Flush() {
  if (fdatasync(descriptor_) != 0) return Failure();
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
  unflushed_bytes_ = 0;
  return absl::OkStatus();
}

absl::Status GgufWriter::Failure() const {
  return SystemError(errno, "cannot write " + path_.string());
}

}  // namespace tierline
