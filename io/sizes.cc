#include "io/sizes.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <cmath>

namespace tierline {

absl::StatusOr<int64_t> ParseSize(std::string_view text) {
  // Sizes copied from a web page often hold a no-break space.
  const std::string plain = absl::AsciiStrToLower(
      absl::StrReplaceAll(std::string(text), {{"\u00a0", " "}, {"\u202f", " "}}));
  const size_t split = std::min(plain.find_first_not_of(" \t0123456789."), plain.size());
  const std::string unit(absl::StripAsciiWhitespace(plain.substr(split)));
  double bytes = 0;
  bool known = absl::SimpleAtod(plain.substr(0, split), &bytes);
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    known &=
        power != std::string::npos && (rest.empty() || rest == "b" || rest == "i" || rest == "ib");
    bytes *= std::pow(rest == "b" ? 1000 : 1024, static_cast<double>(power + 1));
  }
  if (!known || bytes > 0x1p60) {
    return BadArgument("'%s' is not a size; write it like 12G, 512MiB or 11.5GB", Printable(text));
  }
  return std::llround(bytes);
}

std::string FormatSize(int64_t bytes) {
  if (bytes < kKiB) return absl::StrFormat("%d B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return absl::StrFormat("%.*f %s", value < 10 ? 2 : 1, value, kUnits[unit]);
}

}  // namespace tierline
