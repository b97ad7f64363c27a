#include "runtime/api_call.h"

#include <new>

namespace tierline {
namespace {

// Keeps every product of a count and a width far from overflow.
constexpr int64_t kMaxCount = int64_t{1} << 31;

// For when there is no memory to make an error in. Never changed, and never freed.
const tierline_error kNoMemory{TIERLINE_OVER_BUDGET, "out of memory"};

tierline_code CodeOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return TIERLINE_BAD_ARGUMENT;
    case absl::StatusCode::kDataLoss:
      return TIERLINE_BAD_FILE;
    case absl::StatusCode::kUnimplemented:
      return TIERLINE_UNSUPPORTED;
    case absl::StatusCode::kResourceExhausted:
      return TIERLINE_OVER_BUDGET;
    case absl::StatusCode::kUnavailable:
      return TIERLINE_BUSY;
    default:
      return TIERLINE_SYSTEM;
  }
}

absl::Status CheckArrays(std::initializer_list<Array> arrays) {
  for (const Array& array : arrays) {
    if (array.count < 0 || array.count > kMaxCount)
      return BadArgument("a count of %d is out of range", array.count);
    if (array.data == nullptr && array.count > 0)
      return BadArgument("a pointer that the call needs is null");
  }
  return absl::OkStatus();
}

absl::Status Caught(absl::FunctionRef<absl::Status()> body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    // The standard library and oneTBB throw when they cannot start a thread or list a folder.
    return absl::AbortedError(error.what());
  }
}

}  // namespace

tierline_error* Call(std::initializer_list<Array> arrays,
                     absl::FunctionRef<absl::Status()> body) noexcept {
  try {
    absl::Status status = CheckArrays(arrays);
    if (status.ok()) status = Caught(body);
    return status.ok() ? nullptr
                       : new tierline_error{CodeOf(status), std::string(status.message())};
  } catch (const std::bad_alloc&) {
    return const_cast<tierline_error*>(&kNoMemory);
  }
}

}  // namespace tierline

tierline_code tierline_error_code(const tierline_error* error) { return error->code; }

const char* tierline_error_message(const tierline_error* error) { return error->message.c_str(); }

void tierline_error_free(tierline_error* error) {
  if (error != &tierline::kNoMemory) delete error;
}
