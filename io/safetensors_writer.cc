#include "io/safetensors_writer.h"

#include <nlohmann/json.hpp>

#include "io/atomic_file.h"
#include "kernels/numbers.h"

namespace tierline {

absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::span<const TensorToWrite> tensors,
                              const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  size_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.type},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  std::array<uint8_t, 8> length{};
  StoreAs<uint64_t>(text.size(), length.data());

  TIERLINE_ASSIGN(const auto file, AtomicFile::Create(path, AtomicFile::kPrivate));
  TIERLINE_TRY(file->Append(length));
  TIERLINE_TRY(file->Append(text));
  for (const TensorToWrite& tensor : tensors) {
    TIERLINE_TRY(file->Append(
        std::span(reinterpret_cast<const uint8_t*>(tensor.bytes.data()), tensor.bytes.size())));
  }
  return file->Commit();
}

}  // namespace tierline
