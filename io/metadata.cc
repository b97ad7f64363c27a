#include "io/metadata.h"

#include <array>

#include "io/json_file.h"

namespace tierline {

int ValueBytes(ValueType type) {
  constexpr std::array kBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  return kBytes[static_cast<size_t>(type)];
}

std::string Value::ToJson() const {
  const Json all = !strings.empty() ? Json(strings) : !reals.empty() ? Json(reals) : Json(integers);
  return JsonText(is_array ? all : all.at(0));
}

const Value* Metadata::Find(std::string_view key) const {
  const auto found = values.find(key);
  return found == values.end() ? nullptr : &found->second;
}

std::optional<int64_t> Metadata::Integer(std::string_view key) const {
  const auto integers = Integers(key);
  return integers.size() == 1 ? std::optional(integers[0]) : std::nullopt;
}

std::string_view Metadata::String(std::string_view key) const {
  const auto strings = Strings(key);
  return strings.size() == 1 ? strings[0] : std::string_view();
}

std::span<const int64_t> Metadata::Integers(std::string_view key) const {
  const Value* value = Find(key);
  return value != nullptr ? value->integers : std::span<const int64_t>();
}

std::span<const std::string> Metadata::Strings(std::string_view key) const {
  const Value* value = Find(key);
  return value != nullptr ? value->strings : std::span<const std::string>();
}

std::string Metadata::ModelKey(std::string_view key) const {
  return std::string(architecture()).append(".").append(key);
}

}  // namespace tierline
