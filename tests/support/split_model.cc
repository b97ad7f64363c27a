#include "tests/support/split_model.h"

#include "io/gguf_writer.h"
#include "tests/support/checks.h"

namespace tierline {

std::vector<std::filesystem::path> SplitModel(const std::filesystem::path& whole,
                                              const std::filesystem::path& folder) {
  const Container model = OpenContainer(whole).value();
  const std::string source = ReadFile(whole);
  const int64_t count = std::ssize(model.tensors) + 1;
  std::vector<std::filesystem::path> paths;
  for (int64_t number = 0; number < count; ++number) {
    Metadata keys = number == 0 ? model.metadata : Metadata();
    keys.values["split.no"] = Value::Integer(number);
    keys.values["split.count"] = Value::Integer(count);
    keys.values["split.tensors.count"] = Value::Integer(count - 1);
    std::vector<Tensor> tensors;
    if (number > 0) tensors.push_back(model.tensors[number - 1]);
    const GgufLayout layout = GgufLayout::Of(keys, tensors).value();
    std::string bytes(layout.header.begin(), layout.header.end());
    for (const Tensor& tensor : tensors) {
      bytes.resize(layout.tensors[0].extent.offset);
      bytes.append(source, tensor.extent.offset, tensor.extent.bytes);
    }
    WriteFile(paths.emplace_back(ShardName{folder / "m", 0, count, ".gguf"}.Sibling(number + 1)),
              bytes);
  }
  return paths;
}

Blueprint PaddedForShards(Blueprint blueprint, int64_t shards) {
  for (int64_t number = std::ssize(blueprint.Tensors()) + 1; number < shards; ++number)
    blueprint.weights.push_back({absl::StrFormat("norm%d.weight", number), FindCodec("F32"), {7}});
  return blueprint;
}

}  // namespace tierline
