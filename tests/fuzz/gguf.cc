// GGUF files, whole and split, through to a manifest and a plan.
#include "io/gguf.h"

#include "io/gguf_writer.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/model_files.h"

namespace tierline {
namespace {

// The header, and the small tensors that are read with it.
std::string StartOf(const Container& model, const Metadata& keys, std::vector<Tensor> tensors) {
  std::ranges::stable_sort(tensors, {}, [](const Tensor& tensor) { return tensor.extent.bytes; });
  const GgufLayout layout = GgufLayout::Of(keys, tensors).value();
  std::string bytes(layout.header.begin(), layout.header.end());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].type->name != "I32" || tensors[i].extent.bytes > kPageBytes) continue;
    const std::vector<uint8_t> directory = model.ReadAll(tensors[i]).value();
    bytes.resize(std::max<size_t>(bytes.size(), layout.tensors[i].extent.end()));
    std::ranges::copy(directory, bytes.begin() + layout.tensors[i].extent.offset);
  }
  return bytes;
}

std::string Whole(const Blueprint& blueprint) {
  const Container model = blueprint.Headers("m.gguf").value();
  return FuzzedFile("m.gguf", StartOf(model, model.metadata, model.tensors), true);
}

std::string Split(const Blueprint& blueprint) {
  const Container model = blueprint.Headers("m.gguf").value();
  Metadata keys = model.metadata;
  keys.values["split.count"] = Value::Integer(2);
  keys.values["split.tensors.count"] = Value::Integer(std::ssize(model.tensors));
  std::string input;
  for (const int number : {0, 1}) {
    keys.values["split.no"] = Value::Integer(number);
    const auto middle = model.tensors.begin() + 2;
    input += FuzzedFile(ShardName{"m", 0, 2, ".gguf"}.Sibling(number + 1).string(),
                        StartOf(model, keys,
                                number == 0 ? std::vector(model.tensors.begin(), middle)
                                            : std::vector(middle, model.tensors.end())),
                        true);
  }
  return input;
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  Blueprint stock = SmallestBlueprint();
  for (const char* key : {"block_count", "embedding_length", "attention.head_count",
                          "attention.sliding_window", "full_attention_interval", "ssm.state_size"})
    stock.metadata.values[stock.metadata.ModelKey(key)] = Value::Integer(2);
  stock.metadata.values["tiny.attention.head_count_kv"] = Value::Integers({1, 0});
  stock.metadata.values["tiny.rope.freq_base"] = Value::Real(1e4);
  stock.metadata.values["general.tags"] = Value::Strings({"a", "b"});
  std::vector<std::string> seeds = {Whole(TinyBlueprint()), Whole(stock), Split(stock)};
  for (const WeightBlueprint& weight : TinyBlueprint().weights)
    seeds.push_back(Whole({.weights = {weight}}));
  return seeds;
}

void Fuzz(std::string_view input) {
  OpenAndPlan(input, false);
  if (const size_t start = input.find("GGUF"); start != std::string_view::npos)
    ReadAllGgufKeys(FileOf(input.substr(start))).IgnoreError();
}

}  // namespace tierline
