// Inside the plug-in an error is an exception. It becomes a status before it reaches the host.
#pragma once

#include <ggml.h>

#include <stdexcept>
#include <string>

#include "tierline/tierline.hpp"

namespace tierline::llama {

inline void Check(const api::Error& error) {
  if (error) throw std::runtime_error(tierline_error_message(error.get()));
}
inline void Check(tierline_error* error) { Check(api::Error(error)); }

// Only names that the host knows get this far, so they are fit to show.
[[noreturn]] inline void Refuse(const ggml_tensor* tensor, const std::string& why) {
  throw std::runtime_error("'" + std::string(tensor->name) + "' " + why);
}

}  // namespace tierline::llama
