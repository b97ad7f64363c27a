// For the work of opening a model, when a host's executor may not be ready to run anything.
#pragma once

#include <cstdint>
#include <thread>
#include <vector>

namespace tierline {

// Calls body(0) .. body(count - 1) at once, the first on this thread.
template <class Body>
void OnOwnThreads(int64_t count, Body body) {
  std::vector<std::jthread> helpers;
  for (int64_t index = 1; index < count; ++index) helpers.emplace_back(body, index);
  if (count > 0) body(0);
}

}  // namespace tierline
