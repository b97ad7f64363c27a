// The C API of leases and slots.
#include "runtime/api_call.h"

using tierline::Call;

namespace {

absl::Status Grant(absl::StatusOr<tierline::Lease> granted, tierline_lease** lease) {
  *lease = nullptr;
  TIERLINE_TRY(granted.status());
  *lease = new tierline_lease{*std::move(granted)};
  return absl::OkStatus();
}

}  // namespace

tierline_error* tierline_lease_experts(tierline_model* model, int32_t layer, const int32_t* experts,
                                       int64_t count, int32_t timeout_ms, tierline_lease** lease) {
  return Call({{model}, {experts, count}, {lease}}, [&] {
    return Grant(tierline::Lease::OfExperts(model->model, layer, std::span(experts, count),
                                            absl::Milliseconds(timeout_ms)),
                 lease);
  });
}

tierline_error* tierline_lease_rows(tierline_model* model, int32_t weight, int64_t first_row,
                                    int64_t rows, int32_t timeout_ms, tierline_lease** lease) {
  return Call({{model}, {lease}}, [&] {
    return Grant(tierline::Lease::OfRows(model->model, weight, first_row, rows,
                                         absl::Milliseconds(timeout_ms)),
                 lease);
  });
}

tierline_error* tierline_lease_next(tierline_lease* lease, const tierline_view** view) {
  return Call({{lease}, {view}}, [&] {
    *view = nullptr;
    TIERLINE_ASSIGN(*view, lease->lease.Next());
    return absl::OkStatus();
  });
}

void tierline_lease_release(tierline_lease* lease) { delete lease; }

tierline_error* tierline_lease_again(tierline_model* model, int32_t layer, const int32_t* experts,
                                     int64_t count, int32_t timeout_ms, tierline_lease** lease) {
  return Call({{model}, {experts, count}, {lease}}, [&] {
    return Grant(tierline::Lease::Again(model->model, layer, std::span(experts, count),
                                        absl::Milliseconds(timeout_ms)),
                 lease);
  });
}

int32_t tierline_lease_ready(tierline_lease* lease) {
  return lease == nullptr || lease->lease.IsReady() ? 1 : 0;
}

tierline_error* tierline_slots_create(tierline_model* model, int32_t count,
                                      tierline_slots** slots) {
  return Call({{model}, {slots}}, [&] {
    *slots = nullptr;
    if (count < 1) return tierline::BadArgument("there must be at least one slot");
    *slots = new tierline_slots{{model->model, count}};
    return absl::OkStatus();
  });
}

tierline_error* tierline_slots_place(tierline_slots* slots, int32_t layer, const int32_t* experts,
                                     int64_t count, int32_t* places, int32_t* absent,
                                     int64_t* absent_count) {
  return Call({{slots}, {experts, count}, {places, count}, {absent, count}, {absent_count}}, [&] {
    TIERLINE_ASSIGN(const auto missing,
                    slots->slots.Place(layer, std::span(experts, count), std::span(places, count)));
    *absent_count = std::ranges::copy(missing, absent).out - absent;
    return absl::OkStatus();
  });
}

void tierline_slots_free(tierline_slots* slots) { delete slots; }
