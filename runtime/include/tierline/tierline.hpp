// Owning C++ handles over tierline.h, which holds the contracts. Errors are still values.
#ifndef TIERLINE_TIERLINE_HPP_
#define TIERLINE_TIERLINE_HPP_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tierline/tierline.h"

namespace tierline::api {

template <auto kFree>
struct Free {
  template <class T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};

using Error = std::unique_ptr<tierline_error, Free<tierline_error_free>>;  // Null on success.
using Options = std::unique_ptr<tierline_options, Free<tierline_options_free>>;
using Model = std::unique_ptr<tierline_model, Free<tierline_close>>;
using Lease = std::unique_ptr<tierline_lease, Free<tierline_lease_release>>;
using Slots = std::unique_ptr<tierline_slots, Free<tierline_slots_free>>;
using Sequence = std::unique_ptr<tierline_sequence, Free<tierline_sequence_free>>;

// Calls a C function whose last parameter returns a handle:
//   Error error = Make(lease, tierline_lease_experts, model.get(), layer, ids, count, 0);
template <class Handle, class Function, class... Args>
[[nodiscard]] Error Make(Handle& handle, Function function, Args... args) {
  typename Handle::pointer made = nullptr;
  Error error(function(args..., &made));
  handle.reset(made);
  return error;
}

using Settings = std::vector<std::pair<std::string, std::string>>;

[[nodiscard]] inline Error MakeOptions(const Settings& settings, Options& options) {
  Error error = Make(options, tierline_options_create);
  for (const auto& [key, value] : settings) {
    if (!error) error.reset(tierline_options_set(options.get(), key.c_str(), value.c_str()));
  }
  return error;
}

[[nodiscard]] inline Error Open(const std::string& path, const Settings& settings, Model& model) {
  Options options;
  Error error = MakeOptions(settings, options);
  return error ? std::move(error) : Make(model, tierline_open, path.c_str(), options.get());
}

}  // namespace tierline::api

#endif  // TIERLINE_TIERLINE_HPP_
