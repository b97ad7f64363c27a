// What a tensor's name says about its place in a model, in GGUF's and Hugging Face's conventions.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tierline {

enum class WeightClass : uint8_t {
  kExpert,
  kSpine,
  kMixer,
  kRouter,
  kHead,
  kEmbedding,
  kTable,
  kSmall
};

inline constexpr std::array kAllClasses = {
    WeightClass::kExpert, WeightClass::kSpine,     WeightClass::kMixer, WeightClass::kRouter,
    WeightClass::kHead,   WeightClass::kEmbedding, WeightClass::kTable, WeightClass::kSmall};

template <class T>
struct PerClass : std::array<T, kAllClasses.size()> {
  T& operator[](WeightClass kind) { return this->data()[static_cast<size_t>(kind)]; }
  const T& operator[](WeightClass kind) const { return this->data()[static_cast<size_t>(kind)]; }
};

std::string_view ClassName(WeightClass kind);

enum class ExpertRole : uint8_t { kGate, kUp, kGateAndUp, kDown, kOther };

struct NameFacts {
  WeightClass kind = WeightClass::kSpine;
  int layer = -1;
  // The name up to and including the layer number. A draft head or a vision tower has its own.
  std::string layer_prefix;
  ExpertRole role = ExpertRole::kOther;
  // For checkpoints with one tensor per expert: its number, and the name without it.
  int expert = -1;
  std::string stacked_name;
};

NameFacts ReadName(std::string_view name, bool is_matrix);

}  // namespace tierline
