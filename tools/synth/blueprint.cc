#include "tools/synth/blueprint.h"

#include <algorithm>

#include "io/gguf.h"
#include "io/gguf_writer.h"
#include "io/partial_file.h"
#include "io/sizes.h"
#include "kernels/random.h"

namespace tierline {
namespace {

int64_t Dim(const WeightBlueprint& weight, size_t index) {
  return index < weight.dims.size() ? weight.dims[index] : 1;
}

Shape ShapeOf(const WeightBlueprint& weight, int64_t expert) {
  return {Dim(weight, 1), Dim(weight, 0), weight.rates.empty() ? 0 : weight.rates[expert]};
}

std::vector<const TableSpec*> SharedTables(const Blueprint& blueprint) {
  std::vector<const TableSpec*> specs;
  for (const WeightBlueprint& weight : blueprint.weights) {
    const TableSpec* spec = weight.codec->tables;
    if (spec != nullptr && std::ranges::count(specs, spec) == 0) specs.push_back(spec);
  }
  return specs;
}

void AppendCoded(const WeightBlueprint& weight, std::vector<Tensor>& tensors) {
  const Codec& codec = *weight.codec;
  const std::string stem = weight.name.substr(0, weight.name.rfind('.'));
  const int64_t count = Dim(weight, 2);
  for (const PartSpec& part : codec.parts) {
    const Codec* type = FindCodec(part.type);
    int64_t elements = 0;
    for (int64_t expert = 0; expert < count; ++expert)
      elements += part.bytes(ShapeOf(weight, expert)) / type->block_bytes;
    std::vector<int64_t> dims = {elements / count};
    if (part.by_row && !codec.directory_suffix.empty()) {
      dims = {elements};
    } else {
      const int64_t first = part.first_dim != 0 ? part.first_dim : dims[0] / Dim(weight, 1);
      if (part.by_row) dims = {first, dims[0] / first};
      if (weight.dims.size() > 2) dims.push_back(count);
    }
    tensors.push_back({stem + std::string(part.suffix), type, dims});
  }
  if (!codec.directory_suffix.empty())
    tensors.push_back({stem + std::string(codec.directory_suffix), FindCodec("I32"), {2, count}});
}

std::string DirectoryOf(const WeightBlueprint& weight) {
  std::string entries(8 * Dim(weight, 2), '\0');
  int64_t start = 0;
  for (int64_t expert = 0; expert < Dim(weight, 2); ++expert) {
    StoreAs(std::array{static_cast<int32_t>(start / 2), weight.rates[expert]},
            reinterpret_cast<uint8_t*>(&entries[8 * expert]));
    start += weight.codec->PartBytes(0, ShapeOf(weight, expert));
  }
  return entries;
}

Metadata MetadataOf(const Blueprint& blueprint) {
  Metadata metadata = blueprint.metadata;
  for (const WeightBlueprint& weight : blueprint.weights) {
    const Codec& codec = *weight.codec;
    if (!codec.required_key.empty())
      metadata.values.emplace(codec.required_key, Value::Integer(codec.required_value));
  }
  return metadata;
}

// Fills the tensors in the order of Blueprint::Tensors.
class Filler {
 public:
  Filler(GgufWriter& writer, uint64_t seed, Progress progress)
      : writer_(writer), random_(seed), progress_(progress) {}

  absl::Status FillShared(const TableSpec& spec) {
    for (int index = 0; index < std::ssize(spec.tensors); ++index) {
      spec.fill_random(index, random_, Extend(spec.tensors[index].bytes).data());
      TIERLINE_TRY(EndTensor());
    }
    return absl::OkStatus();
  }

  absl::Status FillWeight(const WeightBlueprint& weight) {
    const Codec& codec = *weight.codec;
    for (int part = 0; part < codec.part_count(); ++part) {
      for (int64_t expert = 0; expert < Dim(weight, 2); ++expert)
        TIERLINE_TRY(FillPart(weight, ShapeOf(weight, expert), part));
      TIERLINE_TRY(EndTensor());
    }
    if (codec.directory_suffix.empty()) return absl::OkStatus();
    const std::string directory = DirectoryOf(weight);
    std::ranges::copy(directory, Extend(std::ssize(directory)).begin());
    return EndTensor();
  }

 private:
  absl::Status FillPart(const WeightBlueprint& weight, const Shape& shape, int part) {
    const Codec& codec = *weight.codec;
    const int64_t step = codec.IsByRow(part) ? 1024 : shape.rows;
    for (int64_t row = 0; row < shape.rows; row += step) {
      const Shape band{std::min(step, shape.rows - row), shape.cols, shape.rate};
      const std::span<uint8_t> bytes = Extend(codec.PartBytes(part, band));
      FillRandomPart(codec, band, part, random_, bytes.data());
      if (weight.near) Settle(bytes, {Number::kFloat, 4, *weight.near, false, 0.1F});
      for (int64_t i = 0; !weight.row_scales.empty() && i < band.rows * band.cols; ++i)
        StoreAs(LoadAs<float>(bytes.data(), i) * weight.row_scales[row + i / band.cols],
                &bytes[4 * i]);
      if (pending_ >= 8 * kMiB) TIERLINE_TRY(Flush());
    }
    return absl::OkStatus();
  }

  std::span<uint8_t> Extend(int64_t bytes) {
    pending_ += bytes;
    if (pending_ > std::ssize(buffer_)) buffer_.resize(pending_);
    return std::span(buffer_).subspan(pending_ - bytes, bytes);
  }

  absl::Status Flush() {
    TIERLINE_TRY(writer_.Write(tensor_, offset_, std::span(buffer_).first(pending_)));
    offset_ += pending_;
    written_ += std::exchange(pending_, 0);
    return progress_(written_, writer_.file_bytes());
  }

  absl::Status EndTensor() {
    TIERLINE_TRY(Flush());
    ++tensor_;
    offset_ = 0;
    return absl::OkStatus();
  }

  GgufWriter& writer_;
  Random random_;
  Progress progress_;
  std::vector<uint8_t> buffer_;
  int64_t pending_ = 0;
  int tensor_ = 0;
  int64_t offset_ = 0;
  int64_t written_ = 0;
};

}  // namespace

std::vector<Tensor> Blueprint::Tensors() const {
  std::vector<Tensor> tensors;
  for (const TableSpec* spec : SharedTables(*this)) {
    for (const SharedTensorSpec& shared : spec->tensors) {
      const Codec* type = FindCodec(shared.type);
      const int64_t rows = shared.bytes / type->block_bytes / shared.first_dim;
      tensors.push_back({std::string(shared.name), type, {shared.first_dim, rows}});
    }
  }
  for (const WeightBlueprint& weight : weights) {
    if (weight.codec->parts.empty()) {
      tensors.push_back({weight.name, weight.codec, weight.dims});
    } else {
      AppendCoded(weight, tensors);
    }
  }
  return tensors;
}

absl::StatusOr<Container> Blueprint::Headers(const std::string& name) const {
  Container container{.metadata = MetadataOf(*this), .tensors = Tensors()};
  std::erase_if(container.metadata.values,
                [](const auto& entry) { return entry.first.starts_with("tokenizer."); });
  int64_t end = 0;
  for (Tensor& tensor : container.tensors) {
    TIERLINE_ASSIGN(const int64_t bytes, tensor.ExpectedBytes());
    tensor.extent = {0, std::exchange(end, RoundUp(end + bytes, kDefaultGgufAlignment)), bytes};
  }
  auto file = std::make_unique<PartialFile>(name, end);
  Random random(1);
  for (const TableSpec* spec : SharedTables(*this)) {
    for (int index = 0; index < std::ssize(spec->tensors); ++index) {
      std::string bytes(spec->tensors[index].bytes, '\0');
      spec->fill_random(index, random, reinterpret_cast<uint8_t*>(bytes.data()));
      file->Add(container.Find(spec->tensors[index].name)->extent.offset, std::move(bytes));
    }
  }
  for (const WeightBlueprint& weight : weights) {
    const std::string suffix(weight.codec->directory_suffix);
    if (suffix.empty()) continue;
    file->Add(container.Find(weight.name.substr(0, weight.name.rfind('.')) + suffix)->extent.offset,
              DirectoryOf(weight));
  }
  container.files.push_back(std::move(file));
  return container;
}

absl::Status WriteRandomModel(const Blueprint& blueprint, uint64_t seed,
                              const std::filesystem::path& path, Progress progress) {
  Metadata metadata = MetadataOf(blueprint);
  metadata.values[std::string(kSyntheticKey)] = Value::Integer(1, ValueType::kBool);
  TIERLINE_ASSIGN(const auto writer, GgufWriter::Create(path, metadata, blueprint.Tensors()));
  std::error_code unknown;
  const auto room =
      std::filesystem::space(std::filesystem::absolute(path).parent_path(), unknown).available;
  if (std::cmp_less(room, writer->file_bytes())) {
    return OverBudget("%s needs %s, and its drive has %s free", path.string(),
                      FormatSize(writer->file_bytes()), FormatSize(static_cast<int64_t>(room)));
  }
  Filler filler(*writer, seed, progress);
  for (const TableSpec* spec : SharedTables(blueprint)) TIERLINE_TRY(filler.FillShared(*spec));
  for (const WeightBlueprint& weight : blueprint.weights) TIERLINE_TRY(filler.FillWeight(weight));
  return writer->Commit();
}

}  // namespace tierline
