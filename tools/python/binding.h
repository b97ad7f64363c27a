// The C API for Python. The package's modules shape and allocate the arrays.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "tierline/tierline.hpp"

namespace tierline::api {

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void Require(bool holds, const char* message) {
  if (!holds) throw nb::value_error(message);
}

template <class T>
int64_t Size(const Array<T>& array) {
  return static_cast<int64_t>(array.size());
}

// Runs `call` without the GIL, and raises the error that it returns.
template <class Call>
void Unlocked(Call call) {
  const Error error = [&] {
    const nb::gil_scoped_release unlocked;
    return Error(call());
  }();
  if (error == nullptr) return;
  const char* message = tierline_error_message(error.get());
  if (tierline_error_code(error.get()) == TIERLINE_BAD_ARGUMENT) throw nb::value_error(message);
  throw Failure(message);
}

// A C handle that can be closed while another thread's call is still using it.
template <class Owner>
class Closable {
 public:
  using Shared = std::shared_ptr<typename Owner::element_type>;

  template <class Function, class... Args>
  explicit Closable(Function make, Args... args) {
    Owner made;
    Unlocked([&] { return Make(made, make, args...); });
    handle_ = std::move(made);
  }

  void Close() { handle_.reset(); }
  Shared Get() const {
    Require(handle_ != nullptr, "it is closed");
    return handle_;
  }
  template <class Function, class... Args>
  void Call(Function function, Args... args) const {
    const Shared handle = Get();
    Unlocked([&] { return function(handle.get(), args...); });
  }

 private:
  Shared handle_;
};

using ModelHandle = Closable<Model>;

void BindModel(nb::module_& module);
void BindLeases(nb::module_& module);
void BindKv(nb::module_& module);

}  // namespace tierline::api
