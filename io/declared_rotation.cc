#include "io/declared_rotation.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/random.h"

namespace tierline {
namespace {

constexpr int64_t kMaxWidth = 1 << 20;
constexpr int64_t kMaxScales = 1 << 24;
constexpr std::string_view kScalesSuffix = ".input_scales";
constexpr std::string_view kTransform = "normalized-sylvester-walsh-hadamard";
constexpr std::string_view kAxis = "input-last-dimension";

std::string Key(std::string_view name) { return std::string("prism.hadamard.").append(name); }

absl::Status CheckVariant(const Metadata& metadata) {
  for (const char* name : {"inverse_weight_names", "tied_output", "gdn_v_grouped"}) {
    if (metadata.Find(Key(name)) != nullptr) {
      return Unsupported("the file uses %s, a rotation that Tierline does not implement",
                         Key(name));
    }
  }
  if (metadata.Integer(Key("version")) != 1)
    return Unsupported("%s is not 1, the only known rotation", Key("version"));
  const auto expect = [&](const char* name, std::initializer_list<std::string_view> known) {
    const std::string_view value = metadata.String(Key(name));
    return std::ranges::find(known, value) != known.end()
               ? absl::OkStatus()
               : Unsupported("%s is '%s', a rotation that Tierline does not implement", Key(name),
                             Printable(value));
  };
  TIERLINE_TRY(expect("transform", {kTransform}));
  TIERLINE_TRY(expect("axis", {kAxis}));
  return expect("sign_mode", {"explicit", "identity", kScaledSignMode});
}

// Where each width's signs start.
absl::StatusOr<absl::flat_hash_map<int64_t, int64_t>> SignOffsets(const Metadata& metadata,
                                                                  int64_t block) {
  absl::flat_hash_map<int64_t, int64_t> offsets;
  int64_t total = 0;
  for (const int64_t width : metadata.Integers(Key("sign_widths"))) {
    if (width <= 0 || width > kMaxWidth || width % block != 0 ||
        !offsets.emplace(width, total).second) {
      return BadFile("%s holds %d, which is repeated or not a multiple of the block size",
                     Key("sign_widths"), width);
    }
    total += width;
  }
  const auto values = metadata.Integers(Key("sign_values"));
  if (std::ssize(values) != total)
    return BadFile("%s has %d values, not %d", Key("sign_values"), values.size(), total);
  if (std::ranges::any_of(values, [](int64_t sign) { return sign != 1 && sign != -1; })) {
    return BadFile("%s holds a value other than 1 or -1", Key("sign_values"));
  }
  return offsets;
}

// Appends a weight's own scales to `signs`, and returns where they start.
absl::StatusOr<int64_t> ReadInputScales(const Container& container, const Weight& scales,
                                        const Weight& user, std::vector<float>& signs) {
  if (scales.codec->name != "F32" || scales.file_bytes != 4 * user.cols)
    return BadFile("'%s' must be %d values of F32", Printable(scales.name), user.cols);
  const int64_t start = std::ssize(signs);
  if (start > kMaxScales) return BadFile("the file has more than %d input scales", kMaxScales);
  signs.resize(start + user.cols);
  const Extent& extent = scales.matrices[0].parts[0];
  TIERLINE_TRY(container.files[extent.file]->Read(
      extent.offset,
      {reinterpret_cast<uint8_t*>(&signs[start]), static_cast<size_t>(4 * user.cols)}));
  if (!std::all_of(signs.begin() + start, signs.end(),
                   [](float scale) { return std::isnormal(scale); }))
    return BadFile("'%s' holds a value that is zero or not finite", Printable(scales.name));
  return start;
}

}  // namespace

std::string InputScalesName(std::string_view weight) {
  return std::string(weight).append(kScalesSuffix);
}

absl::StatusOr<std::vector<float>> ApplyDeclaredRotation(const Container& container,
                                                         std::vector<Weight>& weights) {
  const Metadata& metadata = container.metadata;
  const auto first_key = metadata.values.lower_bound(Key(""));
  if (first_key == metadata.values.end() || !first_key->first.starts_with(Key("")))
    return std::vector<float>();
  TIERLINE_TRY(CheckVariant(metadata));
  const int64_t block = metadata.Integer(Key("block_size")).value_or(0);
  if (block <= 0 || !std::has_single_bit(static_cast<uint64_t>(block))) {
    return BadFile("%s is not a power of two", Key("block_size"));
  }
  const auto names = metadata.Strings(Key("weight_names"));
  if (names.empty()) return BadFile("%s is empty", Key("weight_names"));

  absl::flat_hash_map<std::string_view, Weight*> by_name;
  for (Weight& weight : weights) by_name[weight.name] = &weight;
  std::vector<Weight*> listed;
  int64_t widest = 0;
  for (const std::string& name : names) {
    Weight* weight = by_name[name];
    if (weight == nullptr)
      return BadFile("%s lists '%s', which the file lacks", Key("weight_names"), Printable(name));
    if (weight->cols % block != 0 || weight->cols > kMaxWidth ||
        weight->codec->rotation != nullptr) {
      return BadFile("'%s' cannot be rotated in blocks of %d", Printable(name), block);
    }
    widest = std::max(widest, weight->cols);
    listed.push_back(weight);
  }

  const bool identity = metadata.String(Key("sign_mode")) == "identity";
  const auto values = metadata.Integers(Key("sign_values"));
  std::vector<float> signs =
      identity ? std::vector<float>(widest, 1) : std::vector<float>(values.begin(), values.end());
  TIERLINE_ASSIGN(const auto offsets, SignOffsets(metadata, block));
  const bool scaled = metadata.String(Key("sign_mode")) == kScaledSignMode;
  std::vector<int64_t> starts;
  for (Weight* weight : listed) {
    if (!identity && !offsets.contains(weight->cols)) {
      return BadFile("%s has no signs for '%s', whose rows are %d long", Key("sign_widths"),
                     Printable(weight->name), weight->cols);
    }
    starts.push_back(identity ? 0 : offsets.at(weight->cols));
    if (const auto own = by_name.find(InputScalesName(weight->name));
        scaled && own != by_name.end()) {
      TIERLINE_ASSIGN(starts.back(), ReadInputScales(container, *own->second, *weight, signs));
    }
  }
  for (size_t i = 0; i < listed.size(); ++i) {
    listed[i]->input_rotation = {Hadamard::kSymmetric, false, block,
                                 reinterpret_cast<const uint8_t*>(&signs[starts[i]])};
  }
  std::erase_if(weights, [&](const Weight& weight) {
    return scaled && weight.name.ends_with(kScalesSuffix);
  });
  return signs;
}

std::map<int64_t, std::vector<float>> DeclareBlockRotation(std::vector<std::string> weight_names,
                                                           const std::vector<int64_t>& widths,
                                                           Random& random, Metadata& metadata,
                                                           std::string_view sign_mode) {
  std::map<int64_t, std::vector<float>> by_width;
  std::vector<int64_t> signs;
  for (const int64_t width : widths) {
    for (int64_t i = 0; i < width; ++i)
      by_width[width].push_back(static_cast<float>(signs.emplace_back(1 - 2 * random.Below(2))));
  }
  metadata.values.insert({{Key("version"), Value::Integer(1)},
                          {Key("block_size"), Value::Integer(128)},
                          {Key("transform"), Value::String(kTransform)},
                          {Key("axis"), Value::String(kAxis)},
                          {Key("sign_mode"), Value::String(sign_mode)},
                          {Key("sign_widths"), Value::Integers(widths)},
                          {Key("sign_values"), Value::Integers(std::move(signs))},
                          {Key("weight_names"), Value::Strings(std::move(weight_names))}});
  return by_width;
}

}  // namespace tierline
