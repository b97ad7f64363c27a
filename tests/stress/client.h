// One thread of a server, which makes random calls and checks each against an all-resident model.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <map>
#include <mutex>

#include "tests/runtime/host.h"
#include "tests/support/counting_device.h"

namespace tierline {

// The second lane is never used. It makes pages so large that a few sequences fill the RAM.
inline constexpr std::array<tierline_kv_lane, 2> kStressLanes = {
    {{24, 4, 1}, {128 << 10, 1, 1 << 20}}};
inline constexpr int64_t kStressStateBytes = 40;

struct Outcomes {
  std::atomic<int64_t> right = 0;
  std::atomic<int64_t> failed_reads = 0;
  std::atomic<int64_t> failed_allocations = 0;
  std::atomic<int64_t> no_room = 0;
  std::atomic<int64_t> cancelled = 0;
  std::atomic<int64_t> budget_changes = 0;
};

// What a model's clients share.
struct Service {
  const Host& host;
  const Host& reference;
  CountingDevice& device;
  Outcomes& outcomes;
  bool has_kv;
  int64_t least_ram = host.LeastRam();
  std::atomic<bool> has_faults = true;
  std::mutex budget_turn = {};
};

class Client {
 public:
  Client(Service& service, uint64_t seed) : service_(service), random_(seed) {}

  void Act();
  // Works after the model was closed, too.
  void FinishEverything();

 private:
  struct HeldLease {
    api::Lease lease;
    api::Lease reference;
  };
  struct Sequence {
    api::Sequence handle;
    std::vector<uint8_t> rows;
    std::map<int64_t, std::vector<uint8_t>> states;
  };
  using Compute = absl::FunctionRef<tierline_error*(tierline_model*, float*)>;

  // Makes a call, perhaps short of memory. Returns whether it succeeded; any error must have a
  // cause.
  bool Try(absl::FunctionRef<tierline_error*()> call, bool may_lack_room = false);
  void Release(absl::FunctionRef<void()> release) const;
  void Compare(int64_t floats, Compute compute);
  int32_t SomeLayer() { return static_cast<int32_t>(random_.Below(Smallest::kLayers)); }
  int64_t SomeTokens() { return random_.Below(20) == 0 ? 1 + random_.Below(24) : 1; }
  template <class Id>
  std::vector<Id> SomeIds(int64_t count, int64_t range);

  void Experts();
  void Matmul();
  void Rows();
  void Hint();
  void TakeLease();
  void EndLease(bool read);
  void ChangeBudget();
  void UseKv();
  void GrowSequence(Sequence& sequence);
  void CheckSequence(const Sequence& sequence);

  Service& service_;
  Random random_;
  std::vector<HeldLease> leases_;
  std::vector<Sequence> sequences_;
};

}  // namespace tierline
