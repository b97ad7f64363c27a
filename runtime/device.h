// The seam for where a tier's memory comes from.
#pragma once

#include <cstdint>
#include <memory>

#include "io/status.h"
#include "placement/topology.h"

namespace tierline {

// One block, which goes back to its device when the last copy of this is destroyed.
class Arena {
 public:
  Arena() = default;
  Arena(std::shared_ptr<uint8_t> memory, int64_t bytes)
      : memory_(std::move(memory)), bytes_(bytes) {}

  uint8_t* data() const { return memory_.get(); }
  int64_t size() const { return bytes_; }
  // For RAM: takes its pages now, and not in the middle of a call.
  void Touch(int threads = 1) const;
  // For RAM: gives back the pages past `bytes`. Those before may be touched again.
  void KeepOnly(int64_t bytes) const;
  // Keeps the whole block.
  Arena Slice(int64_t offset, int64_t bytes) const { return {{memory_, data() + offset}, bytes}; }

 private:
  std::shared_ptr<uint8_t> memory_;
  int64_t bytes_ = 0;
};

// Every pool, resident weight and scratch buffer of a model comes from its device, at open or
// when its budget grows.
class Device {
 public:
  virtual ~Device() = default;

  // Page-aligned, with unspecified contents.
  virtual absl::StatusOr<Arena> Allocate(int64_t bytes) = 0;
};

// The host's RAM. Pages take up memory only once they are touched.
class RamDevice : public Device {
 public:
  explicit RamDevice(Topology topology = {}) : topology_(std::move(topology)) {}

  absl::StatusOr<Arena> Allocate(int64_t bytes) override;

 private:
  Topology topology_;
};

}  // namespace tierline
