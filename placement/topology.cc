#include "placement/topology.h"

#include <absl/strings/ascii.h>
#include <hwloc.h>

#include <algorithm>
#include <string_view>

namespace tierline {
namespace {

std::shared_ptr<hwloc_bitmap_s> NewBitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

}  // namespace

Topology::Topology() : fast_threads_(NewBitmap()) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return;
  topology_.reset(topology, hwloc_topology_destroy);
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM |
                                         HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING |
                                         HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(topology) != 0) {
    topology_.reset();
    return;
  }
  hwloc_bitmap_copy(fast_threads_.get(), hwloc_topology_get_topology_cpuset(topology));

  // Kinds come slowest first. Cores that differ only in their boost clock are kinds too, so the
  // slowest is dropped only if hwloc knows it as an efficiency core.
  const auto slow = NewBitmap();
  unsigned count = 0;
  hwloc_info_s* infos = nullptr;
  if (hwloc_cpukinds_get_nr(topology, 0) > 1 &&
      hwloc_cpukinds_get_info(topology, 0, slow.get(), nullptr, &count, &infos, 0) == 0 &&
      std::any_of(infos, infos + count, [](const hwloc_info_s& info) {
        return std::string_view(info.value) == "IntelAtom";
      })) {
    hwloc_bitmap_andnot(fast_threads_.get(), fast_threads_.get(), slow.get());
  }
  hwloc_bitmap_singlify_per_core(topology, fast_threads_.get(), 0);
}

std::string Topology::cpu_name() const {
  hwloc_obj* package =
      topology_ ? hwloc_get_obj_by_type(topology_.get(), HWLOC_OBJ_PACKAGE, 0) : nullptr;
  const char* name = package != nullptr ? hwloc_obj_get_info_by_name(package, "CPUModel") : nullptr;
  return std::string(absl::StripAsciiWhitespace(name != nullptr ? name : "this CPU"));
}

int Topology::fast_cores() const { return std::max(hwloc_bitmap_weight(fast_threads_.get()), 1); }

std::shared_ptr<void> Topology::KeepThreadOnFastCores() const {
  const auto before = NewBitmap();
  if (!topology_ || hwloc_get_cpubind(topology_.get(), before.get(), HWLOC_CPUBIND_THREAD) != 0)
    return nullptr;
  hwloc_set_cpubind(topology_.get(), fast_threads_.get(), HWLOC_CPUBIND_THREAD);
  return {nullptr, [topology = topology_, before](void*) {
            hwloc_set_cpubind(topology.get(), before.get(), HWLOC_CPUBIND_THREAD);
          }};
}

void Topology::Interleave(void* memory, int64_t bytes) const {
  if (!topology_ || hwloc_get_nbobjs_by_type(topology_.get(), HWLOC_OBJ_NUMANODE) < 2) return;
  hwloc_set_area_membind(topology_.get(), memory, bytes,
                         hwloc_topology_get_topology_cpuset(topology_.get()),
                         HWLOC_MEMBIND_INTERLEAVE, 0);
}

}  // namespace tierline
