// Byte counts as people type and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/status.h"

namespace tierline {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

// "12G", "12 GiB", "11.5gb", "4096". K, M, G and T alone are binary; KB, MB, GB and TB are decimal.
absl::StatusOr<int64_t> ParseSize(std::string_view text);

// "1.50 GiB".
std::string FormatSize(int64_t bytes);

}  // namespace tierline
