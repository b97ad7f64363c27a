// A model's keys and values, typed as in GGUF.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tierline {

enum class ValueType : uint8_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

// Bytes of a number or a flag; 0 for a string or an array.
int ValueBytes(ValueType type);

// One value or an array of them, in the vector that suits `type`.
struct Value {
  ValueType type = ValueType::kU32;
  bool is_array = false;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> strings;

  static Value Integer(int64_t value, ValueType type = ValueType::kU32) {
    return {type, false, {value}};
  }
  static Value Real(double value) { return {ValueType::kF32, false, {}, {value}}; }
  static Value String(std::string_view value) {
    return {ValueType::kString, false, {}, {}, {std::string(value)}};
  }
  static Value Integers(std::vector<int64_t> values, ValueType type = ValueType::kI32) {
    return {type, true, std::move(values)};
  }
  static Value Strings(std::vector<std::string> values) {
    return {ValueType::kString, true, {}, {}, std::move(values)};
  }

  std::string ToJson() const;
};

// The getters return nothing for a key that is absent or of another kind.
struct Metadata {
  const Value* Find(std::string_view key) const;
  std::optional<int64_t> Integer(std::string_view key) const;
  std::string_view String(std::string_view key) const;
  std::span<const int64_t> Integers(std::string_view key) const;
  std::span<const std::string> Strings(std::string_view key) const;

  std::string_view architecture() const { return String("general.architecture"); }
  // "expert_count" gives "qwen4exp.expert_count".
  std::string ModelKey(std::string_view key) const;

  std::map<std::string, Value, std::less<>> values;
};

}  // namespace tierline
