// Which rows of the n-gram table a token needs. They follow from token ids alone.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "io/metadata.h"
#include "io/status.h"

namespace tierline {

struct NGramHash {
  // Nothing for a model without `ple.*` keys. Takes stored constants where there are any, and
  // otherwise derives them from the seed.
  static absl::StatusOr<std::optional<NGramHash>> FromMetadata(const Metadata& metadata,
                                                               int64_t vocabulary);

  // As the constants of a stock GGUF.
  void Store(Metadata& metadata) const;

  int rows_per_token() const { return static_cast<int>(sizes.size()); }
  int context() const { return static_cast<int>(multipliers.size()) - 1; }
  int64_t rows_used() const;

  // The rows of the last of `tokens`. Those before it are its sequence so far; only the last
  // context() of them matter.
  void Rows(std::span<const int32_t> tokens, std::span<int64_t> rows) const;

  std::vector<uint64_t> multipliers;  // For the token, then each predecessor.
  std::vector<int64_t> sizes;         // Per head.
  std::vector<int64_t> offsets;
  int32_t end_token = 0;
  int64_t vocabulary = 0;
};

// The first `count` primes from `least` up.
std::vector<int64_t> PrimesFrom(int64_t least, int64_t count);

}  // namespace tierline
