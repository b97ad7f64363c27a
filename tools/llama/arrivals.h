// A layer's experts, leased for the host's kernels and handed on as they arrive.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tierline/tierline.hpp"

namespace tierline::llama {

class Arrivals {
 public:
  // Gets the matrices of a few whole experts, which stay in place while it runs.
  using Visit = std::function<void(std::span<const tierline_view* const>)>;

  // `chosen` is the layer's routing. The reads start here.
  Arrivals(tierline_model* model, int32_t layer, std::span<const int32_t> chosen);

  // If the cache cannot hold them all at once, each call reads them anew, in waves.
  void ForAll(const Visit& visit);

 private:
  void Drain(tierline_lease* lease, const Visit& visit);

  tierline_model* model_;
  int32_t layer_;
  std::vector<int32_t> distinct_;
  api::Lease all_;
  std::vector<const tierline_view*> views_;
};

}  // namespace tierline::llama
