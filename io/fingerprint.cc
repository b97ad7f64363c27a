#include "io/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace tierline {
namespace {

uint64_t HashOfFacts(const Weight& weight, uint64_t seed = 0) {
  const std::string facts = absl::StrFormat("%s %s %d %d %d", weight.name, weight.codec->name,
                                            weight.count(), weight.rows, weight.cols);
  return XXH3_64bits_withSeed(facts.data(), facts.size(), seed);
}

}  // namespace

uint64_t LayoutFingerprint(const Manifest& manifest) {
  uint64_t sum = 0;
  for (const Weight& weight : manifest.weights) sum += HashOfFacts(weight, weight.file_bytes);
  return sum;
}

absl::StatusOr<uint64_t> Fingerprint(const Manifest& manifest) {
  uint64_t sum = 0;
  std::vector<uint8_t> sample;
  for (const Weight& weight : manifest.weights) {
    const Extent& codes = weight.matrices[weight.count() / 2].parts[0];
    sample.resize(std::min(codes.bytes, kPageBytes));
    TIERLINE_TRY(manifest.files[codes.file]->Read(
        codes.offset + (codes.bytes - std::ssize(sample)) / 2, sample));
    sum += XXH3_64bits_withSeed(sample.data(), sample.size(), HashOfFacts(weight));
  }
  return sum;
}

}  // namespace tierline
