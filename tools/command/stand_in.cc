#include "tools/command/stand_in.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "io/gguf.h"
#include "io/gguf_writer.h"
#include "tools/llama/contract.h"

namespace tierline {
namespace {

bool IsMach2(const Metadata& metadata) { return metadata.Integer("mach1.format_version") > 0; }

absl::Status ToStockDialect(const Manifest& manifest, Metadata& metadata) {
  const Metadata& own = manifest.metadata;
  const auto key = [&](const char* name) { return own.ModelKey(name); };
  const auto number = [&](const char* name) { return own.Integer(key(name)).value_or(0); };
  const auto set = [&](const char* name, const Value& value) {
    metadata.values[key(name)] = value;
  };
  if (own.String(key("ssm.output_gate")) != "sigmoid")
    return Unsupported(
        "llama.cpp's qwen4exp has a sigmoid output gate, and this model has another");

  const int64_t block = number("attention.indexer.block_size");
  Value ratios = Value::Integers({});
  for (int layer = 0; layer < manifest.layer_count; ++layer) {
    const auto has = [&](const char* name) {
      return manifest.Find(absl::StrFormat("blk.%d.indexer.%s.weight", layer, name)) >= 0;
    };
    if (has("q_proj") && !has("k_proj"))
      return Unsupported("the indexer's projections are coded as one, and llama.cpp wants two");
    ratios.integers.push_back(has("q_proj") ? block : 0);
  }
  set("attention.compress_ratios", ratios);
  set("attention.indexer.top_k",
      Value::Integer(static_cast<uint32_t>(number("attention.indexer.top_k")) *
                     uint64_t{static_cast<uint16_t>(block)}));
  set("hyper_connection.low_rank", Value::Integer(number("hyper_connection.rank")));
  // The sections make no difference to text.
  metadata.values.emplace(key("rope.dimension_sections"), Value::Integers({11, 11, 10, 0}));
  if (!manifest.ngram) return absl::OkStatus();

  Value layers = Value::Integers({});
  const auto flags = own.Integers(key("ple.layers"));
  for (int layer = 0; layer < std::ssize(flags); ++layer) {
    if (flags[layer] != 0) layers.integers.push_back(layer);
  }
  set("ple.layers", layers);
  set("embedding_length_per_layer_input",
      Value::Integer(number("ple.embedding_length") / manifest.ngram->rows_per_token()));
  manifest.ngram->Store(metadata);
  return absl::OkStatus();
}

Tensor TensorFor(const Manifest& manifest, const Weight& weight, bool has_own_types) {
  const bool mach2 = IsMach2(manifest.metadata);
  Tensor tensor{mach2 ? llama::StockName(weight.name) : weight.name,
                weight.codec,
                {weight.cols, weight.rows, weight.count()}};
  if (IsPretended(weight, has_own_types))
    tensor.type = FindCodec(weight.codec->name == "F16" ? "BF16" : "F16");
  if (mach2 && weight.name.ends_with(".ple_conv1d.weight"))
    std::swap(tensor.dims[0], tensor.dims[1]);
  return tensor;
}

}  // namespace

bool HasOwnType(const Weight& weight) {
  return weight.codec->gguf_type < 0 || !weight.codec->required_key.empty();
}

bool HasOwnTypes(const Manifest& manifest) {
  return std::ranges::any_of(manifest.weights, HasOwnType);
}

// The host is not told of a rotation, and a layer's experts run as one operation.
bool IsPretended(const Weight& weight, bool has_own_types) {
  return HasOwnType(weight) || weight.rotated() ||
         (has_own_types && weight.kind() == WeightClass::kExpert);
}

absl::StatusOr<std::string> MakeStandIn(const Manifest& manifest) {
  TIERLINE_ASSIGN(Metadata metadata, ReadAllGgufKeys(manifest.files[0]->path()));
  if (IsMach2(metadata)) TIERLINE_TRY(ToStockDialect(manifest, metadata));
  std::erase_if(metadata.values, [](const auto& entry) {
    return std::ranges::any_of(std::array{"split.", "general.alignment", "general.file_type",
                                          "prism.", "mach1.", "agention."},
                               [&](const char* start) { return entry.first.starts_with(start); });
  });
  metadata.values["general.architecture"] = Value::String("stand-in-for-tierline-serve");
  const bool has_own_types = HasOwnTypes(manifest);
  std::vector<Tensor> tensors;
  for (const Weight& weight : manifest.weights) {
    if (IsPretended(weight, has_own_types) && weight.codec->decode_row == nullptr)
      return Unsupported("'%s' is %s, which Tierline cannot run beside this model's other types",
                         Printable(weight.name), weight.codec->name);
    tensors.push_back(TensorFor(manifest, weight, has_own_types));
  }
  TIERLINE_ASSIGN(const GgufLayout layout, GgufLayout::Of(metadata, std::move(tensors)));
  const int file = memfd_create("tierline-stand-in", 0);
  if (file < 0 || !WriteFully(file, 0, layout.header) || ftruncate(file, layout.file_bytes) != 0)
    return SystemError(errno, "cannot make a stand-in for the model");
  return absl::StrFormat("/proc/self/fd/%d", file);
}

}  // namespace tierline
