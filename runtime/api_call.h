// What every function of the C API goes through.
#pragma once

#include <absl/functional/function_ref.h>

#include <initializer_list>

#include "runtime/handles.h"

namespace tierline {

struct Array {
  const void* data;
  int64_t count = 1;
};

// Checks pointers and counts, runs `body`, and turns its status or exception into an error.
tierline_error* Call(std::initializer_list<Array> arrays,
                     absl::FunctionRef<absl::Status()> body) noexcept;

}  // namespace tierline
