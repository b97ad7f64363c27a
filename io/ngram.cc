#include "io/ngram.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/random.h"

namespace tierline {
namespace {

constexpr int64_t kMaxHeadRows = int64_t{1} << 32;

bool IsPrime(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number >= 2;
}

}  // namespace

std::vector<int64_t> PrimesFrom(int64_t least, int64_t count) {
  std::vector<int64_t> primes;
  for (int64_t number = least; std::ssize(primes) < count; ++number) {
    if (IsPrime(number)) primes.push_back(number);
  }
  return primes;
}

absl::StatusOr<std::optional<NGramHash>> NGramHash::FromMetadata(const Metadata& metadata,
                                                                 int64_t vocabulary) {
  const auto key = [&](const char* name) { return metadata.ModelKey(std::string("ple.") + name); };
  const auto integer = [&](const char* name, int64_t least,
                           int64_t most) -> absl::StatusOr<int64_t> {
    const auto value = metadata.Integer(key(name));
    if (value && *value >= least && *value <= most) return *value;
    return BadFile("%s must be an integer from %d to %d", Printable(key(name)), least, most);
  };
  if (metadata.Find(key("ngram_size")) == nullptr) return std::nullopt;
  TIERLINE_ASSIGN(const int64_t order, integer("ngram_size", 2, 8));
  TIERLINE_ASSIGN(const int64_t heads_per_order, integer("heads_per_ngram", 1, 32));
  TIERLINE_ASSIGN(const int64_t end_token, integer("eos_token_id", 0, INT32_MAX));
  const int64_t heads = (order - 1) * heads_per_order;
  NGramHash hash{.end_token = static_cast<int32_t>(end_token), .vocabulary = vocabulary};

  if (const auto stored = metadata.Integers(key("layer_multipliers")); !stored.empty()) {
    const auto sizes = metadata.Integers(key("head_vocab_sizes"));
    const auto offsets = metadata.Integers(key("head_offsets"));
    hash.multipliers.assign(stored.begin(), stored.end());
    hash.sizes.assign(sizes.begin(), sizes.end());
    hash.offsets.assign(offsets.begin(), offsets.end());
    if (std::ssize(stored) != order || std::ssize(sizes) != heads || std::ssize(offsets) != heads ||
        std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > kMaxHeadRows ||
        std::ranges::min(offsets) < 0 || std::ranges::max(offsets) > heads * kMaxHeadRows) {
      return BadFile("the n-gram constants under %s do not describe one table",
                     Printable(key("*")));
    }
    return hash;
  }
  TIERLINE_ASSIGN(const int64_t seed, integer("seed", 0, INT64_MAX));
  TIERLINE_ASSIGN(const int64_t base, integer("vocab_size_base", 1, kMaxHeadRows));
  if (vocabulary <= 0)
    return BadFile("the n-gram constants depend on the vocabulary, and there is no embedding");
  Random random(seed + Random::kIncrement);
  for (int64_t k = 0; k < order; ++k)
    hash.multipliers.push_back(2 * random.Below(INT64_MAX / vocabulary / 2) + 1);
  hash.sizes = PrimesFrom(base, heads);
  std::exclusive_scan(hash.sizes.begin(), hash.sizes.end(), std::back_inserter(hash.offsets),
                      int64_t{0});
  return hash;
}

void NGramHash::Store(Metadata& metadata) const {
  const auto set = [&](const char* key, const auto& numbers) {
    metadata.values[metadata.ModelKey(key)] =
        Value::Integers({numbers.begin(), numbers.end()}, ValueType::kU64);
  };
  set("ple.layer_multipliers", multipliers);
  set("ple.head_vocab_sizes", sizes);
  set("ple.head_offsets", offsets);
}

int64_t NGramHash::rows_used() const {
  int64_t rows = 0;
  for (size_t head = 0; head < sizes.size(); ++head)
    rows = std::max(rows, offsets[head] + sizes[head]);
  return rows;
}

void NGramHash::Rows(std::span<const int32_t> tokens, std::span<int64_t> rows) const {
  const size_t heads_per_order = sizes.size() / context();
  uint64_t mixed = static_cast<uint64_t>(tokens.back()) * multipliers[0];
  bool ended = false;
  for (size_t back = 1; back < multipliers.size(); ++back) {
    ended = ended || back >= tokens.size() || tokens[tokens.size() - 1 - back] == end_token;
    mixed ^= static_cast<uint64_t>(ended ? end_token : tokens[tokens.size() - 1 - back]) *
             multipliers[back];
    for (size_t head = (back - 1) * heads_per_order; head < back * heads_per_order; ++head) {
      rows[head] = offsets[head] + static_cast<int64_t>(mixed % static_cast<uint64_t>(sizes[head]));
    }
  }
}

}  // namespace tierline
