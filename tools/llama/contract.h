// What `tierline serve` and the plug-in agree on. docs/serving.md describes it for other launchers.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace tierline::llama {

inline constexpr const char* kBufferName = "TIERLINE";
inline constexpr const char* kSettingsVariable = "TIERLINE";

// The host's CPU kernels read these classes in place, so they can never move.
inline constexpr std::array kHeldClasses = {"spine", "mixer", "router", "head", "small"};

// Parts of tensors' names, in Mach-2's dialect and in the stock one.
inline constexpr auto kMach2Names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"ple_ngram_embd.", "per_layer_token_embd."},
    {"ple_key_proj.", "ple_key."},
    {"ple_value_proj.", "ple_value."},
    {"ple_key_norm.", "ple_norm_key."},
    {"ple_query_norm.", "ple_norm_query."},
    {"ple_conv_norm.", "ple_norm_conv."},
});

inline std::string StockName(std::string name) {
  for (const auto& [own, stock] : kMach2Names) {
    if (const size_t start = name.find(own); start != std::string::npos)
      return name.replace(start, own.size(), stock);
  }
  return name;
}

}  // namespace tierline::llama
