#include "io/reader.h"

namespace tierline {

absl::StatusOr<std::unique_ptr<Reader>> MakeReader(IoMethod method) {
  if (method == IoMethod::kThreads) return MakeThreadReader();
  auto uring = MakeUringReader();
  if (uring.ok() || method == IoMethod::kUring) return uring;
  return MakeThreadReader();
}

}  // namespace tierline
