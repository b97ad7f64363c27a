#include "io/partial_file.h"

#include <algorithm>

namespace tierline {

absl::Status PartialFile::Read(int64_t offset, std::span<uint8_t> out) const {
  if (offset + std::ssize(out) > size()) return EndsEarly(offset + std::ssize(out));
  while (!out.empty()) {
    auto range = ranges_.upper_bound(offset);
    if (range != ranges_.begin()) --range;
    if (range == ranges_.end() || offset < range->first ||
        offset >= range->first + std::ssize(range->second)) {
      if (!fetch_) return Unsupported("%s has no weights", path());
      TIERLINE_ASSIGN(std::string fetched, fetch_(offset, std::ssize(out)));
      range = ranges_.insert_or_assign(offset, std::move(fetched)).first;
    }
    const auto some = std::string_view(range->second).substr(offset - range->first, out.size());
    std::ranges::copy(some, out.begin());
    out = out.subspan(some.size());
    offset += std::ssize(some);
  }
  return absl::OkStatus();
}

}  // namespace tierline
