// A hand-off from a stream to a host thread and back, through two words of pinned memory. It takes
// a few microseconds, where a host callback takes 30 to 50.
#pragma once

#include <cstdint>
#include <functional>
#include <thread>

#include "runtime/device.h"

namespace tierline {

// The stream writes a step's number plus one to request(), waits for answer() to be 1, and clears
// it. Nothing tells the host that a graph has been launched, so the thread polls.
class Doorbell {
 public:
  Doorbell(Arena pinned, std::function<void(int step)> run);

  uint32_t* request() const { return reinterpret_cast<uint32_t*>(pinned_.data()); }
  uint32_t* answer() const { return reinterpret_cast<uint32_t*>(pinned_.data() + 64); }

 private:
  void Poll(const std::stop_token& stop) const;

  Arena pinned_;
  std::function<void(int)> run_;
  std::jthread thread_;
};

}  // namespace tierline
