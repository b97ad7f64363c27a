// The plug-in's settings: words like ram=11G or "stats=my file", from the environment.
#pragma once

#include <cstdint>
#include <string>

#include "tierline/tierline.hpp"

namespace tierline::llama {

struct Settings {
  static Settings FromEnvironment();

  std::string original;    // The model that the host's file stands in for, if it does.
  std::string device;      // The host's name for the GPU that it computes on.
  int64_t slot_bytes = 0;  // Of that GPU, for experts of stock types.
  std::string stats;
  int threads = 0;
  api::Settings library;
};

}  // namespace tierline::llama
