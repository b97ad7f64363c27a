#include "io/manifest.h"

#include <algorithm>

#include "io/declared_rotation.h"
#include "io/sizes.h"

namespace tierline {
namespace {

absl::Status CheckCodecVersions(const Metadata& metadata) {
  for (const Codec* codec : AllCodecs()) {
    if (codec->required_key.empty() || metadata.Find(codec->required_key) == nullptr) continue;
    const int64_t value = metadata.Integer(codec->required_key).value_or(-1);
    if (value != 0 && value != codec->required_value) {
      return Unsupported("%s is %d; Tierline reads only %d", codec->required_key, value,
                         codec->required_value);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const void*> BuildTables(const Container& container, const Weight& user,
                                        Manifest& manifest) {
  const TableSpec& spec = *user.codec->tables;
  std::vector<std::vector<uint8_t>> contents;
  std::vector<const uint8_t*> pointers;
  for (const SharedTensorSpec& shared : spec.tensors) {
    const Tensor* tensor = container.Find(shared.name);
    if (tensor == nullptr || tensor->type->name != shared.type ||
        tensor->extent.bytes != shared.bytes) {
      return BadFile("tensor '%s' is missing, or is not %d bytes of %s", shared.name, shared.bytes,
                     shared.type);
    }
    TIERLINE_ASSIGN(contents.emplace_back(), container.ReadAll(*tensor));
    pointers.push_back(contents.back().data());
    manifest.shared_tensor_bytes[user.kind()] += shared.bytes;
  }
  std::optional<std::span<const int64_t>> key;
  if (container.metadata.Find(spec.optional_key) != nullptr)
    key = container.metadata.Integers(spec.optional_key);
  void* tables = manifest.codec_tables.emplace_back(spec.bytes).data();
  if (const auto problem = spec.build(pointers, key, tables); !problem.empty())
    return BadFile("%s", problem);
  return tables;
}

absl::Status AttachTables(const Container& container, Manifest& manifest) {
  absl::flat_hash_map<const TableSpec*, const void*> built = {{nullptr, nullptr}};
  for (Weight& weight : manifest.weights) {
    if (!built.contains(weight.codec->tables)) {
      TIERLINE_ASSIGN(built[weight.codec->tables], BuildTables(container, weight, manifest));
    }
    weight.tables = built[weight.codec->tables];
  }
  return absl::OkStatus();
}

// A checkpoint's draft head or vision tower numbers its layers from 0 again. The main model is the
// one with the most bytes, and the others' layers follow its own.
void NumberLayers(Manifest& manifest) {
  struct Stack {
    int64_t bytes = 0;
    int layers = 0;
    int first = 0;
  };
  std::map<std::string, Stack> stacks;
  const auto stack_of = [&](const Weight& weight) -> Stack& {
    return stacks[weight.place.layer_prefix.substr(0, weight.place.layer_prefix.rfind('.'))];
  };
  for (const Weight& weight : manifest.weights) {
    if (weight.place.layer < 0) continue;
    stack_of(weight).bytes += weight.file_bytes;
    stack_of(weight).layers = std::max(stack_of(weight).layers, weight.place.layer + 1);
  }
  std::vector<Stack*> by_size;
  by_size.reserve(stacks.size());
  for (auto& [name, stack] : stacks) by_size.push_back(&stack);
  std::ranges::stable_sort(by_size, std::greater(), &Stack::bytes);
  for (Stack* stack : by_size) {
    stack->first = std::min(manifest.layer_count, 1 << 20);
    manifest.layer_count = stack->first + stack->layers;
  }
  for (Weight& weight : manifest.weights) {
    if (weight.place.layer >= 0) weight.place.layer += stack_of(weight).first;
  }
}

absl::Status IndexWeights(Manifest& manifest) {
  manifest.weight_by_name.clear();
  manifest.expert_layers.clear();
  for (int index = 0; index < std::ssize(manifest.weights); ++index) {
    const Weight& weight = manifest.weights[index];
    if (!manifest.weight_by_name.emplace(weight.name, index).second) {
      return BadFile("'%s' is stored in two forms", Printable(weight.name));
    }
    if (weight.kind() != WeightClass::kExpert || weight.place.layer < 0) continue;
    ExpertLayer& layer = manifest.expert_layers[weight.place.layer];
    if (layer.count != 0 && layer.count != weight.count()) {
      return BadFile("'%s' has %d experts, and the rest of its layer has %d",
                     Printable(weight.name), weight.count(), layer.count);
    }
    layer.count = weight.count();
    layer.weights.push_back(index);
  }
  TIERLINE_ASSIGN(manifest.sharded_table, ShardedTable::Find(manifest.weights));
  if (manifest.sharded_table)
    manifest.weight_by_name.emplace(manifest.sharded_table->name, manifest.TableId());
  return absl::OkStatus();
}

absl::Status ReadNGramHash(Manifest& manifest) {
  const int embedding = manifest.FirstOf(WeightClass::kEmbedding);
  TIERLINE_ASSIGN(manifest.ngram,
                  NGramHash::FromMetadata(manifest.metadata,
                                          embedding < 0 ? 0 : manifest.weights[embedding].rows));
  const int index = manifest.FirstOf(WeightClass::kTable);
  if (!manifest.ngram || index < 0) return absl::OkStatus();
  const Weight& table = manifest.weights[index];
  const int64_t rows = manifest.sharded_table ? manifest.sharded_table->rows() : table.rows;
  if (rows < manifest.ngram->rows_used()) {
    return BadFile("the n-gram table has %d rows, but the model addresses %d", rows,
                   manifest.ngram->rows_used());
  }
  const auto key = [&](const char* name) {
    return manifest.metadata.Integer(manifest.metadata.ModelKey(name));
  };
  const int64_t width =
      key("embedding_length_per_layer_input")
          .value_or(key("ple.embedding_length").value_or(0) / manifest.ngram->rows_per_token());
  if (width != 0 && width != table.cols) {
    return BadFile("the n-gram table has rows of %d, but the model needs rows of %d", table.cols,
                   width);
  }
  return absl::OkStatus();
}

// A checkpoint keeps in tensors what a GGUF has in its metadata.
absl::Status CopyNGramConstants(Container& container) {
  Metadata& metadata = container.metadata;
  if (!metadata.Integer(metadata.ModelKey("ple.eos_token_id"))) return absl::OkStatus();
  std::map<std::string_view, Value> found;
  for (const auto& [suffix, key] : {std::pair(".layer_multipliers", "ple.layer_multipliers"),
                                    {".ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
                                    {".ngram_heads_offsets", "ple.head_offsets"}}) {
    for (const Tensor& tensor : container.tensors) {
      if (!tensor.name.ends_with(suffix) || tensor.type->name != "I64" ||
          tensor.extent.bytes > kPageBytes)
        continue;
      TIERLINE_ASSIGN(const auto bytes, container.ReadAll(tensor));
      std::vector<int64_t> values(bytes.size() / 8);
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = LoadAs<int64_t>(bytes.data(), i);
      // Tables in several layers have no one row function.
      if (!found.emplace(key, Value::Integers(values, ValueType::kI64)).second)
        return absl::OkStatus();
    }
  }
  if (found.size() < 3) return absl::OkStatus();
  const int64_t order = std::ssize(found["ple.layer_multipliers"].integers);
  found["ple.ngram_size"] = Value::Integer(order);
  found["ple.heads_per_ngram"] = Value::Integer(std::ssize(found["ple.head_offsets"].integers) /
                                                std::max<int64_t>(order - 1, 1));
  for (auto& [key, value] : found) metadata.values[metadata.ModelKey(key)] = std::move(value);
  return absl::OkStatus();
}

absl::Status Fill(Container& container, Manifest& manifest) {
  TIERLINE_TRY(CopyNGramConstants(container));
  TIERLINE_TRY(CheckCodecVersions(container.metadata));
  TIERLINE_ASSIGN(manifest.weights, AssembleWeights(container));
  TIERLINE_TRY(AttachTables(container, manifest));
  TIERLINE_ASSIGN(manifest.rotation_signs, ApplyDeclaredRotation(container, manifest.weights));
  manifest.tensor_count = std::ssize(container.tensors);
  manifest.files = std::move(container.files);
  manifest.metadata = std::move(container.metadata);
  NumberLayers(manifest);
  TIERLINE_TRY(IndexWeights(manifest));
  const int64_t used =
      manifest.metadata.Integer(manifest.metadata.ModelKey("expert_used_count")).value_or(0);
  for (const auto& [number, layer] : manifest.expert_layers) {
    if (used < 0 || used > layer.count) {
      return BadFile("a token uses %d experts, but layer %d has %d", used, number, layer.count);
    }
    manifest.experts_used = static_cast<int>(used);
  }
  manifest.tied_head = manifest.FirstOf(WeightClass::kHead) < 0;
  return ReadNGramHash(manifest);
}

}  // namespace

absl::Status TakeTable(Container donor, Container& container) {
  const auto is_table = [](const Tensor& tensor) {
    return ReadName(tensor.name, true).kind == WeightClass::kTable;
  };
  if (std::ranges::count_if(donor.tensors, is_table) != 1)
    return BadFile("%s does not hold one n-gram table", donor.files[0]->path());
  Tensor table = *std::ranges::find_if(donor.tensors, is_table);
  container.files.push_back(std::move(donor.files[table.extent.file]));
  table.extent.file = static_cast<int>(container.files.size()) - 1;
  std::erase_if(container.tensors, is_table);
  container.tensors.push_back(std::move(table));
  return absl::OkStatus();
}

absl::StatusOr<Manifest> Manifest::Open(const std::filesystem::path& path,
                                        const std::filesystem::path& table_path) {
  TIERLINE_ASSIGN(Container container, OpenContainer(path));
  if (!table_path.empty()) {
    TIERLINE_ASSIGN(Container donor, OpenContainer(table_path));
    TIERLINE_TRY(TakeTable(std::move(donor), container));
  }
  auto manifest = FromContainer(std::move(container));
  TIERLINE_TRY(WithContext(path.string(), manifest.status()));
  return manifest;
}

absl::StatusOr<Manifest> Manifest::FromContainer(Container container) {
  Manifest manifest;
  TIERLINE_TRY(Fill(container, manifest));
  if (manifest.weights.empty()) return BadFile("there are no weights in it");
  return manifest;
}

absl::Status Manifest::Restrict(const Subset& subset) {
  TIERLINE_TRY(subset.Apply(weights));
  TIERLINE_TRY(IndexWeights(*this));
  for (const auto& [number, layer] : expert_layers)
    experts_used = std::min(experts_used, layer.count);
  return absl::OkStatus();
}

int Manifest::Find(std::string_view name) const {
  const auto found = weight_by_name.find(std::string(name));
  return found == weight_by_name.end() ? -1 : found->second;
}

int Manifest::FirstOf(WeightClass kind) const {
  const auto found = std::ranges::find(weights, kind, &Weight::kind);
  return found == weights.end() ? -1 : static_cast<int>(found - weights.begin());
}

int Manifest::TableId() const {
  return sharded_table ? static_cast<int>(weights.size()) : FirstOf(WeightClass::kTable);
}

bool Manifest::IsDense(const Weight& weight) const {
  return weight.kind() == WeightClass::kEmbedding
             ? tied_head
             : weight.kind() != WeightClass::kExpert && weight.kind() != WeightClass::kTable;
}

PerClass<ClassTotals> Manifest::Totals() const {
  PerClass<ClassTotals> totals{};
  for (const WeightClass kind : kAllClasses) totals[kind].bytes = shared_tensor_bytes[kind];
  for (const Weight& weight : weights) {
    ClassTotals& total = totals[weight.kind()];
    total.bytes += weight.file_bytes;
    total.parameters += weight.rows * weight.cols * weight.count();
    if (IsDense(weight)) {
      total.bytes_per_token += weight.file_bytes;
    } else if (weight.kind() == WeightClass::kExpert) {
      total.bytes_per_token += weight.file_bytes * experts_used / weight.count();
    } else if (weight.kind() != WeightClass::kTable || !sharded_table ||
               total.bytes_per_token == 0) {
      const bool hashed = weight.kind() == WeightClass::kTable && ngram;
      total.bytes_per_token +=
          weight.file_bytes / weight.rows * (hashed ? ngram->rows_per_token() : 1);
    }
  }
  return totals;
}

int64_t Manifest::FootprintBytes() const {
  constexpr int64_t kPerTensor = 1024;  // Its descriptor, its name in several maps, parsed JSON.
  int64_t bytes =
      kMiB + (tensor_count + std::ssize(files)) * kPerTensor + std::ssize(rotation_signs) * 4;
  for (const Weight& weight : weights)
    bytes += static_cast<int64_t>(weight.matrices.capacity() * sizeof(StoredMatrix));
  for (const auto& tables : codec_tables) bytes += 2 * std::ssize(tables);
  for (const auto& [key, value] : metadata.values) {
    bytes += 256 + 16 * (std::ssize(value.integers) + std::ssize(value.reals));
    for (const std::string& text : value.strings) bytes += 64 + std::ssize(text);
  }
  return bytes;
}

}  // namespace tierline
