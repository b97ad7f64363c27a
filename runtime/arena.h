// One block of a tier's memory, which goes back to the system when it is destroyed.
#pragma once

#include <cstdint>
#include <memory>

#include "io/status.h"
#include "placement/topology.h"

namespace tierline {

// Page-aligned. Pages take up memory only once they are touched.
class Arena {
 public:
  static absl::StatusOr<Arena> Map(int64_t bytes, const Topology& topology);

  uint8_t* data() const { return memory_.get(); }
  int64_t size() const { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  struct Unmap {
    void operator()(uint8_t* memory) const;
    int64_t bytes;
  };
  std::unique_ptr<uint8_t, Unmap> memory_;
};

}  // namespace tierline
