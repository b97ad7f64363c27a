#include "tests/stress/client.h"

#include <absl/strings/match.h>

#include <cstring>

#include "io/sizes.h"
#include "runtime/handles.h"
#include "tests/stress/failing_allocation.h"

namespace tierline {
namespace {

constexpr int64_t kWidth = Smallest::kWidth;
constexpr int64_t kRowBytes = kStressLanes[0].row_bytes;
constexpr int64_t kBlockBytes = kRowBytes * kStressLanes[0].block_rows;

}  // namespace

bool Client::Try(absl::FunctionRef<tierline_error*()> call, bool may_lack_room) {
  const bool short_of_memory = service_.has_faults && random_.Below(12) == 0;
  tierline_error* error = nullptr;
  bool starved = false;
  {
    const FailingAllocations failing(
        short_of_memory ? random_.Below(2 << random_.Below(6)) : INT64_MAX, random_.Below(2) == 0);
    error = call();
    starved = failing.any_failed();
  }
  const absl::Status status = ToStatus(error);
  const auto code = static_cast<int>(status.code());
  // Another thread's failure can end a read that this one shares.
  const bool shared = service_.has_faults && absl::StrContains(status.message(), "cannot read");
  Outcomes& outcomes = service_.outcomes;
  if (status.ok()) {
    ++outcomes.right;
  } else if (starved && code == TIERLINE_OVER_BUDGET) {
    ++outcomes.failed_allocations;
  } else if (shared && (code == TIERLINE_SYSTEM || code == TIERLINE_OVER_BUDGET)) {
    ++outcomes.failed_reads;
  } else if (may_lack_room && (code == TIERLINE_BUSY || code == TIERLINE_OVER_BUDGET)) {
    ++outcomes.no_room;
  } else {
    ADD_FAILURE() << status.message();
  }
  return status.ok();
}

// Letting go must work with no memory at all.
void Client::Release(absl::FunctionRef<void()> release) const {
  const FailingAllocations failing(service_.has_faults ? 0 : INT64_MAX, true);
  release();
}

void Client::Compare(int64_t floats, Compute compute) {
  std::vector<float> got(floats);
  if (!Try([&] { return compute(service_.host.model(), got.data()); })) return;
  std::vector<float> expected(floats);
  ASSERT_OK(ToStatus(compute(service_.reference.model(), expected.data())));
  EXPECT_TRUE(SameBits(got, expected));
}

// Low ids are the likeliest, so that threads meet on them.
template <class Id>
std::vector<Id> Client::SomeIds(int64_t count, int64_t range) {
  std::vector<Id> ids(count);
  for (Id& id : ids) id = static_cast<Id>(random_.Below(1 + (range - 1) / (1 << random_.Below(7))));
  return ids;
}

void Client::Act() {
  const int64_t roll = random_.Below(100);
  if (roll < 30) return Experts();
  if (roll < 35) return Matmul();
  if (roll < 45) return Rows();
  if (roll < 55) return Hint();
  if (roll < 58) return ChangeBudget();
  if (roll < 80 && service_.has_kv) return UseKv();
  if (std::ssize(leases_) <= random_.Below(3)) return TakeLease();
  EndLease(random_.Below(3) > 0);
}

void Client::FinishEverything() {
  while (!leases_.empty()) EndLease(random_.Below(2) == 0);
  for (const Sequence& sequence : sequences_) CheckSequence(sequence);
  Release([&] { sequences_.clear(); });
}

void Client::Experts() {
  const int32_t layer = SomeLayer();
  const int64_t tokens = SomeTokens();
  const auto x = RandomFloats(tokens * kWidth, random_);
  const auto ids = SomeIds<int32_t>(tokens * Smallest::kTopK, Smallest::kExperts);
  const auto weights = RandomFloats(std::ssize(ids), random_);
  const bool summed = random_.Below(2) == 0;
  Compare(std::ssize(x) * (summed ? 1 : Smallest::kTopK), [&](tierline_model* model, float* y) {
    return tierline_experts(model, layer, x.data(), tokens, kWidth, ids.data(),
                            summed ? weights.data() : nullptr, Smallest::kTopK, y);
  });
}

void Client::Matmul() {
  const char* name = random_.Below(2) == 0 ? "output" : "blk.1.attn_q";
  const tierline_product product{service_.host.Id(name), service_.host.Info(name).rows};
  const int64_t tokens = 1 + random_.Below(5);
  const auto x = RandomFloats(tokens * kWidth, random_);
  Compare(tokens * product.rows, [&](tierline_model* model, float* y) {
    tierline_product into = product;
    into.y = y;
    return tierline_matmul(model, &into, 1, x.data(), tokens, kWidth);
  });
}

void Client::Rows() {
  const char* name = random_.Below(2) == 0 ? "ple_ngram_embd" : "token_embd";
  const int32_t id = service_.host.Id(name);
  const auto rows = SomeIds<int64_t>(4 * SomeTokens(), service_.host.Info(name).rows);
  Compare(std::ssize(rows) * kWidth, [&](tierline_model* model, float* y) {
    return tierline_rows(model, id, rows.data(), std::ssize(rows), y);
  });
}

// Most are wrong, and so are cancelled or evicted unused.
void Client::Hint() {
  tierline_model* model = service_.host.model();
  const int64_t kind = random_.Below(4);
  const int32_t layer = SomeLayer();
  const int32_t table = service_.host.Id(kind == 0 ? "ple_ngram_embd" : "token_embd");
  const auto rows = SomeIds<int64_t>(6 * SomeTokens(), 3000);
  const auto experts = SomeIds<int32_t>(3 * SomeTokens(), Smallest::kExperts);
  const auto x = RandomFloats(kWidth, random_);
  Try([&] {
    if (kind < 2) return tierline_prefetch_rows(model, table, rows.data(), std::ssize(rows));
    return kind == 2 ? tierline_prefetch_experts(model, layer, experts.data(), std::ssize(experts))
                     : tierline_hint_router_input(model, layer, x.data(), 1, kWidth);
  });
}

void Client::TakeLease() {
  const int32_t layer = SomeLayer();
  const auto ids = SomeIds<int32_t>(Smallest::kTopK * SomeTokens(), Smallest::kExperts);
  const int32_t head = random_.Below(8) == 0 ? service_.host.Id("output") : -1;
  const int64_t first_row = random_.Below(900);
  const int32_t timeout_ms = random_.Below(16) == 0 ? 1 : 0;
  const auto take = [&](api::Lease& lease, tierline_model* model) {
    return head >= 0
               ? api::Make(lease, tierline_lease_rows, model, head, first_row, 200, timeout_ms)
               : api::Make(lease, tierline_lease_experts, model, layer, ids.data(), std::ssize(ids),
                           timeout_ms);
  };
  HeldLease held;
  if (!Try([&] { return take(held.lease, service_.host.model()).release(); }, true)) return;
  ASSERT_EQ(take(held.reference, service_.reference.model()), nullptr);
  leases_.push_back(std::move(held));
}

void Client::EndLease(bool read) {
  std::swap(leases_[random_.Below(std::ssize(leases_))], leases_.back());
  tierline_lease* lease = leases_.back().lease.get();
  const std::vector<tierline_view> expected = AllViews(leases_.back().reference.get()).value();
  std::vector<const tierline_view*> views;
  const tierline_view* next = nullptr;
  bool complete = false;
  // A second try after an error may go on where the first stopped.
  for (int errors = 0; read && !complete && errors < 2;) {
    if (!Try([&] { return tierline_lease_next(lease, &next); })) {
      ++errors;
    } else if (next != nullptr) {
      views.push_back(next);
    } else {
      complete = true;
    }
  }
  for (const tierline_view* view : views) {
    const auto same = std::ranges::find_if(expected, [&](const tierline_view& other) {
      return other.weight == view->weight && other.expert == view->expert;
    });
    EXPECT_TRUE(same != expected.end() && same->bytes[0] == view->bytes[0] &&
                std::memcmp(same->data[0], view->data[0], view->bytes[0]) == 0);
  }
  EXPECT_TRUE(!complete || views.size() == expected.size());
  Release([&] {
    if (tierline_lease_ready(lease) == 0) ++service_.outcomes.cancelled;
    leases_.pop_back();
  });
}

void Client::ChangeBudget() {
  const int64_t bytes = service_.least_ram - kMiB + random_.Below(kMiB << random_.Below(5));
  const int32_t timeout_ms = random_.Below(4) == 0 ? 1 : 0;
  tierline_model* model = service_.host.model();
  const tierline_model_info& info = *tierline_describe(model);
  const std::scoped_lock turn(service_.budget_turn);
  const int64_t before = info.ram_budget;
  if (random_.Below(8) == 0) service_.device.allocations_left = 0;
  const bool changed = Try([&] { return tierline_set_ram_budget(model, bytes, timeout_ms); }, true);
  service_.device.allocations_left = INT32_MAX;
  service_.outcomes.budget_changes += changed ? 1 : 0;
  EXPECT_EQ(info.ram_budget, changed ? bytes : before);
  EXPECT_LE(info.ram_planned, info.ram_budget);
  EXPECT_LE(service_.device.ResidentBytes(), info.ram_planned - model->model->plan.overhead_bytes);
}

void Client::UseKv() {
  if (sequences_.empty()) {
    Sequence made;
    const auto create = [&] {
      return api::Make(made.handle, tierline_sequence_create, service_.host.model()).release();
    };
    if (Try(create)) sequences_.push_back(std::move(made));
    return;
  }
  std::swap(sequences_[random_.Below(std::ssize(sequences_))], sequences_.back());
  Sequence& sequence = sequences_.back();
  const int64_t roll = random_.Below(20);
  if (roll < 9) return GrowSequence(sequence);
  if (roll < 16) return CheckSequence(sequence);
  if (roll == 16) return Release([&] { sequences_.pop_back(); });
  if (roll == 17 || sequences_.size() > 3) {
    const int64_t wanted = random_.Below(1 + std::ssize(sequence.rows) / kRowBytes);
    int64_t kept = -1;
    if (!Try([&] { return tierline_sequence_roll_back(sequence.handle.get(), wanted, &kept); }))
      return;
    sequence.states.erase(sequence.states.upper_bound(wanted), sequence.states.end());
    ASSERT_EQ(kept, sequence.states.empty() ? 0 : sequence.states.rbegin()->first);
    return sequence.rows.resize(kept * kRowBytes);
  }
  Sequence child{nullptr, sequence.rows, sequence.states};
  const auto fork = [&] {
    return api::Make(child.handle, tierline_sequence_fork, sequence.handle.get()).release();
  };
  if (Try(fork)) sequences_.push_back(std::move(child));
}

void Client::GrowSequence(Sequence& sequence) {
  const int64_t count = 1 + random_.Below(9);
  std::vector<uint8_t> bytes(count * kRowBytes);
  random_.Fill(bytes);
  if (Try([&] { return tierline_kv_append(sequence.handle.get(), 0, bytes.data(), count); }))
    sequence.rows.insert(sequence.rows.end(), bytes.begin(), bytes.end());
  const int64_t tokens = std::ssize(sequence.rows) / kRowBytes;
  bytes.resize(kStressStateBytes);
  if (!Try([&] { return tierline_kv_save_state(sequence.handle.get(), tokens, bytes.data()); }))
    return;
  sequence.states[tokens] = bytes;
  if (sequence.states.size() > 2) sequence.states.erase(sequence.states.begin());
}

void Client::CheckSequence(const Sequence& sequence) {
  const tierline_sequence* handle = sequence.handle.get();
  ASSERT_EQ(tierline_sequence_rows(handle, 0) * kRowBytes, std::ssize(sequence.rows));
  std::vector<uint8_t> state(kStressStateBytes);
  int64_t tokens = 0;
  if (Try([&] { return tierline_kv_load_state(handle, state.data(), &tokens); }) &&
      !sequence.states.empty()) {
    EXPECT_EQ(tokens, sequence.states.rbegin()->first);
    EXPECT_EQ(state, sequence.states.rbegin()->second);
  }
  if (sequence.rows.empty()) return;
  std::vector<uint8_t> padded = sequence.rows;
  padded.resize(RoundUp(std::ssize(padded), kBlockBytes));
  const auto blocks = SomeIds<int64_t>(3, std::ssize(padded) / kBlockBytes);
  std::vector<uint8_t> got(blocks.size() * kBlockBytes);
  if (!Try([&] { return tierline_kv_gather(handle, 0, blocks.data(), 3, got.data()); })) return;
  for (size_t i = 0; i < blocks.size(); ++i)
    EXPECT_EQ(std::memcmp(&got[i * kBlockBytes], &padded[blocks[i] * kBlockBytes], kBlockBytes), 0);
}

}  // namespace tierline
