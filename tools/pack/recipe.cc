#include "tools/pack/recipe.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <set>

#include "io/declared_rotation.h"
#include "io/gguf.h"
#include "io/json_file.h"
#include "kernels/gyro_encoder/encoder.h"
#include "kernels/q4g128/codec.h"
#include "kernels/random.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

// A checkpoint's configuration goes along, so that the packed file needs nothing beside it.
absl::StatusOr<Metadata> MetadataFor(const Manifest& source) {
  TIERLINE_ASSIGN(const FileFormat format, DetectFormat(*source.files[0]));
  if (format == FileFormat::kGguf) {
    TIERLINE_ASSIGN(Metadata metadata, ReadAllGgufKeys(source.files[0]->path()));
    std::erase_if(metadata.values, [](const auto& entry) {
      return entry.first.starts_with("split.") || entry.first == "general.alignment" ||
             entry.first == "general.file_type";
    });
    return metadata;
  }
  Metadata metadata = source.metadata;
  for (const std::string name : {"config", "generation_config"}) {
    const fs::path path = fs::path(source.files[0]->path()).replace_filename(name + ".json");
    if (!exists(path)) continue;
    TIERLINE_ASSIGN(const auto file, File::Open(path));
    TIERLINE_TRY(ReadJsonObject(*file).status());
    TIERLINE_ASSIGN(const std::string text, ReadText(*file, 0, file->size()));
    metadata.values["tierline." + name] = Value::String(text);
  }
  return metadata;
}

bool IsLookedUp(WeightClass kind) {
  return kind == WeightClass::kEmbedding || kind == WeightClass::kTable;
}

// Leaves out biases, masks and tables of positions, which no product uses.
bool IsWeightMatrix(const Weight& weight) {
  if (weight.kind() == WeightClass::kExpert) return weight.place.role != ExpertRole::kOther;
  const auto has = [&](const char* text) { return weight.name.find(text) != std::string::npos; };
  return weight.name.ends_with(".weight") &&
         (weight.kind() != WeightClass::kSpine || !(has("emb") || has("wpe")));
}

std::string Obstacle(const Encoding& encoding) {
  const Codec& from = *encoding.source->codec;
  if (from.decode_row == nullptr || from.part_count() > 1)
    return absl::StrFormat("%s cannot be packed again", from.name);
  if (encoding.shape.cols % 128 != 0)
    return absl::StrFormat("rows of %d are not a multiple of 128", encoding.shape.cols);
  if (std::max(encoding.shape.cols, encoding.source->cols) > kPieceWeights)
    return absl::StrFormat("rows are longer than %d", kPieceWeights);
  return "";
}

void ChooseEncodings(const PackSettings& settings, Recipe& recipe) {
  for (const Weight& weight : recipe.source.weights) {
    const Codec* type = settings.types[weight.kind()];
    if (type == nullptr || !IsWeightMatrix(weight)) continue;
    const bool transposed = recipe.source.metadata.architecture() == "gpt2" &&
                            weight.place.layer >= 0 && !weight.name.starts_with("blk.");
    Encoding encoding{&weight, type, {weight.rows, weight.cols}, transposed};
    if (transposed) std::swap(encoding.shape.rows, encoding.shape.cols);
    if (std::string reason = Obstacle(encoding); !reason.empty()) {
      recipe.kept.push_back({weight.name, std::move(reason)});
    } else {
      recipe.encodings.push_back(std::move(encoding));
    }
  }
}

// A type with several parts is read back under this name.
std::string Stem(const Weight& weight) {
  return weight.name.ends_with(".weight") ? weight.name.substr(0, weight.name.size() - 7)
                                          : weight.name;
}

std::string PackedName(const Encoding& encoding) {
  return encoding.type->parts.empty() ? encoding.source->name : Stem(*encoding.source) + ".weight";
}

void AddTensors(Encoding& encoding, std::vector<Tensor>& tensors) {
  const Codec& type = *encoding.type;
  const auto add = [&](std::string name, const Codec* of, int64_t row_length) {
    tensors.push_back({std::move(name), of, {row_length, encoding.shape.rows}});
    if (encoding.source->kind() == WeightClass::kExpert)
      tensors.back().dims.push_back(encoding.source->count());
  };
  encoding.first_tensor = static_cast<int>(tensors.size());
  if (type.parts.empty()) add(encoding.source->name, &type, encoding.shape.cols);
  for (const PartSpec& part : type.parts) {
    const Codec* of = FindCodec(part.type);
    add(Stem(*encoding.source).append(part.suffix), of,
        part.bytes({1, encoding.shape.cols}) / of->block_bytes);
  }
}

// Gyro wants rotated rows, and so does calibration. A row that is looked up must stay as it is.
absl::Status AddRotations(const PackSettings& settings, Recipe& recipe, Metadata& metadata,
                          std::vector<Tensor>& tensors) {
  const bool calibrated = !settings.calibration.empty();
  const bool scaled = calibrated && settings.alpha > 0;
  std::vector<Encoding*> rotated;
  std::vector<std::string> names;
  std::set<int64_t> widths;
  for (Encoding& encoding : recipe.encodings) {
    if (IsLookedUp(encoding.source->kind()) || !(calibrated || IsGyro(*encoding.type))) continue;
    rotated.push_back(&encoding);
    names.push_back(PackedName(encoding));
    widths.insert(encoding.shape.cols);
  }
  if (rotated.empty()) return absl::OkStatus();
  Random random(settings.seed);
  const auto signs = DeclareBlockRotation(std::move(names), {widths.begin(), widths.end()}, random,
                                          metadata, scaled ? kScaledSignMode : "explicit");
  for (Encoding* encoding : rotated) encoding->factors = signs.at(encoding->shape.cols);
  if (!calibrated) return absl::OkStatus();

  TIERLINE_ASSIGN(recipe.calibration, Calibration::Open(settings.calibration));
  for (Encoding* encoding : rotated) {
    TIERLINE_ASSIGN(
        encoding->calibrated,
        recipe.calibration->Scale(encoding->source->name, settings.alpha, encoding->factors));
    if (!encoding->calibrated || !scaled) continue;
    encoding->scales_tensor = static_cast<int>(tensors.size());
    tensors.push_back(
        {InputScalesName(PackedName(*encoding)), FindCodec("F32"), {encoding->shape.cols}});
  }
  return std::ranges::any_of(rotated, &Encoding::calibrated)
             ? absl::OkStatus()
             : BadFile("%s names none of the matrices to pack; is it for another model?",
                       settings.calibration.string());
}

absl::Status AddCopies(std::vector<Tensor> originals, Recipe& recipe,
                       std::vector<Tensor>& tensors) {
  absl::flat_hash_set<std::string> encoded;
  for (const Encoding& encoding : recipe.encodings) encoded.insert(encoding.source->name);
  for (Tensor& tensor : originals) {
    if (encoded.contains(tensor.name) || encoded.contains(ReadName(tensor.name, true).stacked_name))
      continue;
    if (tensor.type->gguf_type < 0)
      return Unsupported("'%s' is %s, which a GGUF cannot hold", Printable(tensor.name),
                         tensor.type->name);
    for (; tensor.dims.size() > 4; tensor.dims.pop_back())
      tensor.dims.end()[-2] *= tensor.dims.back();
    recipe.copies.push_back({tensor.extent, static_cast<int>(tensors.size())});
    tensors.push_back(std::move(tensor));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<const Codec*> PackableTypes() {
  std::vector<const Codec*> types;
  std::ranges::copy_if(AllCodecs(), std::back_inserter(types),
                       [](const Codec* type) { return IsGyro(*type) || type == &kQ4G128; });
  return types;
}

absl::StatusOr<Recipe> Recipe::For(const PackSettings& settings) {
  TIERLINE_ASSIGN(Container container, OpenContainer(settings.source));
  std::vector<Tensor> originals = container.tensors;
  Recipe recipe;
  TIERLINE_ASSIGN(recipe.source, Manifest::FromContainer(std::move(container)));
  if (std::ranges::any_of(recipe.source.weights, &Weight::rotated))
    return Unsupported("%s is already packed; start from the original weights",
                       settings.source.string());
  ChooseEncodings(settings, recipe);
  if (recipe.encodings.empty()) {
    return recipe.kept.empty() ? BadArgument("the model has no matrix of the chosen classes")
                               : BadArgument("no matrix can be packed; in '%s', %s",
                                             Printable(recipe.kept[0].name), recipe.kept[0].reason);
  }

  TIERLINE_ASSIGN(Metadata metadata, MetadataFor(recipe.source));
  std::vector<Tensor> tensors;
  TIERLINE_TRY(AddCopies(std::move(originals), recipe, tensors));
  for (Encoding& encoding : recipe.encodings) {
    AddTensors(encoding, tensors);
    if (const Codec& type = *encoding.type; !type.required_key.empty())
      metadata.values[std::string(type.required_key)] = Value::Integer(type.required_value);
  }
  TIERLINE_TRY(AddRotations(settings, recipe, metadata, tensors));
  TIERLINE_ASSIGN(recipe.layout, GgufLayout::Of(metadata, std::move(tensors)));
  return recipe;
}

}  // namespace tierline
