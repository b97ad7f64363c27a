// The seam for deciding what leaves a cache.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace tierline {

// What moves as one: an expert, a band of a matrix's rows, a table row.
struct UnitKey {
  static UnitKey Expert(int layer, int expert) { return {-1, layer, expert, expert + 1}; }
  static UnitKey Rows(int weight, int64_t begin, int64_t end) { return {weight, -1, begin, end}; }

  bool is_expert() const { return weight < 0; }
  bool operator==(const UnitKey&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const UnitKey& key) {
    return Hash::combine(std::move(hash), key.weight, key.layer, key.begin, key.end);
  }

  int weight;
  int layer;
  int64_t begin;
  int64_t end;
};

// A small number that names a unit while it is in a cache, and is reused afterwards.
using Slot = int;

class EvictionPolicy {
 public:
  virtual ~EvictionPolicy() = default;

  // Takes all the memory that the other calls will need for the unit.
  virtual void Admitted(Slot slot, const UnitKey& unit, int64_t bytes) = 0;
  virtual void Used(Slot slot) = 0;
  virtual void Released(Slot /*slot*/) {}  // By its last pin.
  virtual void Removed(Slot slot) = 0;
  // Offers slots, the least valuable first, and returns the first that may go.
  virtual std::optional<Slot> Victim(absl::FunctionRef<bool(Slot)> may_go) = 0;
  // The first of exactly this size, if it is in the first quarter of the `units`.
  virtual std::optional<Slot> VictimOfSize(
      int64_t bytes, int64_t units,
      absl::FunctionRef<std::optional<int64_t>(Slot)> size_if_it_may_go) {
    int64_t left = units / 4;
    std::optional<int64_t> size;
    const auto victim = Victim([&](Slot slot) {
      size = size_if_it_may_go(slot);
      return size && (size == bytes || left-- == 0);
    });
    return size == bytes ? victim : std::nullopt;
  }

  // The choices of `tokens` tokens in a layer, before any of them is pinned.
  virtual void Routed(int /*layer*/, std::span<const int32_t> /*experts*/, int64_t /*tokens*/) {}
  // The unit was read for its layer's next run.
  virtual void Expected(Slot /*slot*/) {}
};

std::unique_ptr<EvictionPolicy> MakeLru();

}  // namespace tierline
