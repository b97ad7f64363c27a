#include "io/weight.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <numeric>

namespace tierline {
namespace {

constexpr int64_t kMaxMatrices = 1 << 20;
constexpr int64_t kMaxCodedSide = 1 << 24;

class Assembler {
 public:
  explicit Assembler(const Container& container) : container_(container) {
    for (const Tensor& tensor : container.tensors) by_name_[tensor.name] = &tensor;
  }

  absl::StatusOr<std::vector<Weight>> Run() && {
    for (const Codec* codec : AllCodecs()) {
      if (codec->parts.empty()) continue;
      if (!codec->required_key.empty() &&
          container_.metadata.Integer(codec->required_key) != codec->required_value)
        continue;
      coded_.push_back(codec);
      if (codec->tables == nullptr) continue;
      for (const SharedTensorSpec& shared : codec->tables->tensors) Take(std::string(shared.name));
    }
    for (const Tensor& tensor : container_.tensors) {
      if (taken_.contains(&tensor) || tensor.extent.bytes == 0) continue;
      TIERLINE_TRY(Add(tensor));
    }
    for (const Weight& weight : weights_) {
      const auto missing =
          std::ranges::find(weight.matrices, 0, [](const auto& m) { return m.parts[0].bytes; });
      if (missing != weight.matrices.end()) {
        return BadFile("'%s' lacks expert %d", Printable(weight.name),
                       missing - weight.matrices.begin());
      }
    }
    return std::move(weights_);
  }

 private:
  const Tensor* Take(const std::string& name) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) return nullptr;
    taken_.insert(found->second);
    return found->second;
  }

  absl::Status Add(const Tensor& tensor) {
    for (const Codec* codec : coded_) {
      for (size_t part = 0; part <= codec->parts.size(); ++part) {
        const std::string_view suffix =
            part < codec->parts.size() ? codec->parts[part].suffix : codec->directory_suffix;
        if (!suffix.empty() && tensor.name.ends_with(suffix)) {
          return AddCoded(*codec, tensor.name.substr(0, tensor.name.size() - suffix.size()));
        }
      }
    }
    return AddPlain(tensor);
  }

  absl::Status Resize(Weight& weight, int64_t count) {
    matrices_ += count - weight.count();
    if (count > kMaxExperts || matrices_ > kMaxMatrices) {
      return BadFile("'%s' takes the model past %d experts a layer or %d matrices in all",
                     Printable(weight.name), kMaxExperts, kMaxMatrices);
    }
    weight.matrices.resize(count);
    return absl::OkStatus();
  }

  absl::Status AddPlain(const Tensor& tensor) {
    const int64_t elements =
        std::accumulate(tensor.dims.begin(), tensor.dims.end(), int64_t{1}, std::multiplies());
    Weight weight{tensor.name, ReadName(tensor.name, elements > tensor.dim(0)), tensor.type};
    int64_t count = 1;
    weight.cols = tensor.dim(0);
    if (weight.kind() == WeightClass::kExpert && weight.place.expert < 0 && !tensor.dims.empty()) {
      // A matrix per expert has three dimensions, even if the file drops a last one of 1.
      count = weight.place.role == ExpertRole::kOther ? tensor.dims.back() : tensor.dim(2);
      weight.cols = std::min(weight.cols, elements / count);
    }
    weight.rows = elements / count / weight.cols;
    weight.file_bytes = tensor.extent.bytes;
    if (weight.place.expert >= 0) return Stack(weight, tensor.extent);
    if (weight.cols % tensor.type->block_cols != 0)
      return BadFile("'%s' cannot be split by expert", Printable(tensor.name));

    TIERLINE_TRY(Resize(weight, count));
    Slice(tensor.extent, 0, weight);
    weights_.push_back(std::move(weight));
    return absl::OkStatus();
  }

  // Gathers one expert's tensor into the weight that holds that projection of the whole layer.
  absl::Status Stack(const Weight& one, const Extent& extent) {
    const int expert = one.place.expert;
    const auto [slot, is_new] = stacks_.try_emplace(one.place.stacked_name, weights_.size());
    if (is_new)
      weights_.push_back({one.place.stacked_name, one.place, one.codec, one.rows, one.cols});
    Weight& stack = weights_[slot->second];
    if (stack.codec != one.codec || stack.rows != one.rows || stack.cols != one.cols) {
      return Unsupported("'%s' differs in type or shape from the layer's other experts",
                         Printable(one.name));
    }
    TIERLINE_TRY(Resize(stack, std::max(stack.count(), expert + 1)));
    stack.matrices[expert].parts[0] = extent;
    stack.file_bytes += extent.bytes;
    return absl::OkStatus();
  }

  static void Slice(const Extent& whole, int part, Weight& weight) {
    const int64_t bytes = whole.bytes / weight.count();
    for (int i = 0; i < weight.count(); ++i)
      weight.matrices[i].parts[part] = {whole.file, whole.offset + i * bytes, bytes};
  }

  absl::StatusOr<const Tensor*> TakePart(const std::string& name, std::string_view type,
                                         Weight& weight) {
    const Tensor* tensor = Take(name);
    if (tensor == nullptr) return BadFile("tensor '%s' is missing", Printable(name));
    if (tensor->type->name != type) {
      return BadFile("tensor '%s' is %s, but must be %s", Printable(name), tensor->type->name,
                     type);
    }
    weight.file_bytes += tensor->extent.bytes;
    return tensor;
  }

  absl::Status AddCoded(const Codec& codec, const std::string& stem) {
    Weight weight{stem + ".weight", ReadName(stem + ".weight", true), &codec};
    std::vector<const Tensor*> parts;
    std::vector<Dims> dims;
    for (const PartSpec& spec : codec.parts) {
      TIERLINE_ASSIGN(const Tensor* part,
                      TakePart(stem + std::string(spec.suffix), spec.type, weight));
      parts.push_back(part);
      dims.push_back({part->dim(0), part->dim(1), part->dim(2), part->dim(3)});
    }
    const Shape shape = codec.shape_of(dims);
    weight.rows = shape.rows;
    weight.cols = shape.cols;
    const bool in_range =
        std::min(shape.rows, shape.cols) > 0 && std::max(shape.rows, shape.cols) <= kMaxCodedSide;
    if (const auto problem = in_range ? ShapeProblem(codec, shape) : "a side is out of range";
        !problem.empty()) {
      return BadFile("'%s' cannot be %d x %d: %s", Printable(stem), shape.rows, shape.cols,
                     problem);
    }

    const bool has_directory = !codec.directory_suffix.empty();
    if (has_directory) {
      weight.place.kind = WeightClass::kExpert;
      TIERLINE_TRY(ReadDirectory(stem, *parts[0], weight));
    } else {
      TIERLINE_TRY(Resize(weight, weight.kind() == WeightClass::kExpert ? parts[0]->dim(2) : 1));
    }
    for (int part = has_directory ? 1 : 0; part < codec.part_count(); ++part) {
      const Extent& extent = parts[part]->extent;
      const int64_t each = codec.PartBytes(part, shape);
      if (weight.count() == 0 || extent.bytes % each != 0 ||
          extent.bytes / each != weight.count()) {
        return BadFile(
            "tensor '%s' has %d bytes, but should have %d for each of %d matrices of %d x %d",
            Printable(parts[part]->name), extent.bytes, each, weight.count(), shape.rows,
            shape.cols);
      }
      Slice(extent, part, weight);
    }
    weights_.push_back(std::move(weight));
    return absl::OkStatus();
  }

  absl::Status ReadDirectory(const std::string& stem, const Tensor& codes, Weight& weight) {
    const Codec& codec = *weight.codec;
    TIERLINE_ASSIGN(const Tensor* directory,
                    TakePart(stem + std::string(codec.directory_suffix), "I32", weight));
    TIERLINE_TRY(Resize(weight, directory->extent.bytes / 8));
    TIERLINE_ASSIGN(const auto entries, container_.ReadAll(*directory));
    for (int64_t i = 0; i < weight.count(); ++i) {
      const int64_t start = int64_t{2} * LoadAs<int32_t>(entries.data(), 2 * i);
      const auto rate = LoadAs<int32_t>(entries.data(), 2 * i + 1);
      if (rate < codec.min_rate || rate > codec.max_rate) {
        return BadFile("'%s' gives expert %d the rate %d; rates are %d to %d",
                       Printable(directory->name), i, rate, codec.min_rate, codec.max_rate);
      }
      const int64_t bytes = codec.PartBytes(0, {weight.rows, weight.cols, rate});
      if (start < 0 || start + bytes > codes.extent.bytes) {
        return BadFile("'%s' gives expert %d an offset outside its tensor: bytes %d to %d of %d",
                       Printable(directory->name), i, start, start + bytes, codes.extent.bytes);
      }
      weight.matrices[i].parts[0] = {codes.extent.file, codes.extent.offset + start, bytes};
      weight.matrices[i].rate = rate;
    }
    return absl::OkStatus();
  }

  const Container& container_;
  std::vector<const Codec*> coded_;
  absl::flat_hash_map<std::string, const Tensor*> by_name_;
  absl::flat_hash_set<const Tensor*> taken_;
  absl::flat_hash_map<std::string, size_t> stacks_;
  std::vector<Weight> weights_;
  int64_t matrices_ = 0;
};

}  // namespace

Extent Weight::RowExtent(int index, int part, int64_t begin, int64_t end) const {
  const Extent& whole = matrices[index].parts[part];
  if (!codec->IsByRow(part)) return whole;
  const auto bytes = [&](int64_t some_rows) {
    return codec->PartBytes(part, {some_rows, cols, matrices[index].rate});
  };
  return {whole.file, whole.offset + bytes(begin), bytes(end - begin)};
}

absl::StatusOr<std::vector<Weight>> AssembleWeights(const Container& container) {
  return Assembler(container).Run();
}

}  // namespace tierline
