#include "io/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace tierline {

absl::StatusOr<uint64_t> Fingerprint(const Manifest& manifest) {
  uint64_t sum = 0;
  std::vector<uint8_t> sample;
  for (const Weight& weight : manifest.weights) {
    const Extent& codes = weight.matrices[weight.count() / 2].parts[0];
    sample.resize(std::min(codes.bytes, kPageBytes));
    TIERLINE_TRY(manifest.files[codes.file]->Read(
        codes.offset + (codes.bytes - std::ssize(sample)) / 2, sample));
    const std::string facts = absl::StrFormat("%s %s %d %d %d", weight.name, weight.codec->name,
                                              weight.count(), weight.rows, weight.cols);
    sum +=
        XXH3_64bits_withSeed(sample.data(), sample.size(), XXH3_64bits(facts.data(), facts.size()));
  }
  return sum;
}

}  // namespace tierline
