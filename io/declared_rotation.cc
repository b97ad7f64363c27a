#include "io/declared_rotation.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/random.h"

namespace tierline {
namespace {

constexpr int64_t kMaxWidth = 1 << 20;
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
  return expect("sign_mode", {"explicit", "identity"});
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

}  // namespace

absl::StatusOr<std::vector<float>> ApplyDeclaredRotation(const Metadata& metadata,
                                                         std::span<Weight> weights) {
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
  for (Weight* weight : listed) {
    if (!identity && !offsets.contains(weight->cols)) {
      return BadFile("%s has no signs for '%s', whose rows are %d long", Key("sign_widths"),
                     Printable(weight->name), weight->cols);
    }
    const float* own = signs.data() + (identity ? 0 : offsets.at(weight->cols));
    weight->input_rotation = {Hadamard::kSymmetric, false, block,
                              reinterpret_cast<const uint8_t*>(own)};
  }
  return signs;
}

void DeclareBlockRotation(std::vector<std::string> weight_names, const std::vector<int64_t>& widths,
                          Random& random, Metadata& metadata) {
  std::vector<int64_t> signs(std::reduce(widths.begin(), widths.end()));
  for (int64_t& sign : signs) sign = 1 - 2 * random.Below(2);
  metadata.values.insert({{Key("version"), Value::Integer(1)},
                          {Key("block_size"), Value::Integer(128)},
                          {Key("transform"), Value::String(kTransform)},
                          {Key("axis"), Value::String(kAxis)},
                          {Key("sign_mode"), Value::String("explicit")},
                          {Key("sign_widths"), Value::Integers(widths)},
                          {Key("sign_values"), Value::Integers(std::move(signs))},
                          {Key("weight_names"), Value::Strings(std::move(weight_names))}});
}

}  // namespace tierline
