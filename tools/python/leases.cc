#include <mutex>

#include "tools/python/binding.h"

namespace tierline::api {
namespace {

using LeaseHandle = Closable<Lease>;

struct SlotsHandle {
  SlotsHandle(const ModelHandle& model, int32_t count)
      : slots(tierline_slots_create, model.Get().get(), count) {}

  Closable<Slots> slots;
  std::mutex turn;  // The C handle is for one thread at a time.
};

void LeaseExperts(LeaseHandle* self, const ModelHandle& model, int32_t layer,
                  const Array<const int32_t>& experts, int32_t timeout_ms, bool again) {
  new (self) LeaseHandle(again ? tierline_lease_again : tierline_lease_experts, model.Get().get(),
                         layer, experts.data(), Size(experts), timeout_ms);
}

// Each array holds the lease, so that none can outlive its bytes.
nb::object NextView(const LeaseHandle& lease) {
  const nb::capsule owner(new LeaseHandle::Shared(lease.Get()), [](void* held) noexcept {
    delete static_cast<LeaseHandle::Shared*>(held);
  });
  const tierline_view* view = nullptr;
  lease.Call(tierline_lease_next, &view);
  if (view == nullptr) return nb::none();
  nb::list parts;
  for (int32_t part = 0; part < view->parts; ++part) {
    parts.append(nb::ndarray<nb::numpy, const uint8_t>(
        view->data[part], {static_cast<size_t>(view->bytes[part])}, owner));
  }
  return nb::make_tuple(view->weight, view->expert, parts);
}

std::vector<int32_t> Place(SlotsHandle& self, int32_t layer, const Array<const int32_t>& experts,
                           const Array<int32_t>& places) {
  Require(Size(places) == Size(experts), "the output has the wrong size");
  std::vector<int32_t> absent(experts.size());
  int64_t count = 0;
  self.slots.Call([&](tierline_slots* slots) {
    const std::scoped_lock lock(self.turn);
    return tierline_slots_place(slots, layer, experts.data(), Size(experts), places.data(),
                                absent.data(), &count);
  });
  absent.resize(count);
  return absent;
}

}  // namespace

void BindLeases(nb::module_& module) {
  nb::class_<LeaseHandle>(module, "Lease").def("__init__", LeaseExperts).def("next", NextView);
  nb::class_<SlotsHandle>(module, "Slots")
      .def(nb::init<const ModelHandle&, int32_t>())
      .def("place", Place);
}

}  // namespace tierline::api
