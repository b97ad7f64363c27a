// This machine's cores and memory nodes, through hwloc.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

struct hwloc_topology;
struct hwloc_bitmap_s;

namespace tierline {

// Binding is advice: where it is refused, things only run slower.
class Topology {
 public:
  Topology();

  // The cores that this process may use, less any efficiency cores.
  int fast_cores() const;
  std::string cpu_name() const;

  // Confines the calling thread to one hardware thread of each fast core, until the result is
  // destroyed. Naming a set, not a core, lets two models or processes balance against each other.
  [[nodiscard]] std::shared_ptr<void> KeepThreadOnFastCores() const;

  // Spreads untouched memory over all nodes, since every worker reads every weight.
  void Interleave(void* memory, int64_t bytes) const;

 private:
  std::shared_ptr<hwloc_topology> topology_;
  std::shared_ptr<hwloc_bitmap_s> fast_threads_;
};

}  // namespace tierline
