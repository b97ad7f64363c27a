// Evicts the expert that will go unused longest, weighed by the room that it takes.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>
#include <vector>

#include "policies/eviction.h"
#include "policies/forecast.h"
#include "policies/tournament.h"

namespace tierline {

// The experts in each layer, by its number.
using ExpertCounts = std::map<int, int>;

class ForecastEviction final : public EvictionPolicy {
 public:
  // Tokens to compare with. A shorter window is cheaper, and foresees less.
  static constexpr int kLongWindow = 1024;
  static constexpr int kShortWindow = 128;

  ForecastEviction(const ExpertCounts& counts, int window);

  void Admitted(Slot slot, const UnitKey& unit, int64_t bytes) override;
  void Used(Slot slot) override;
  void Released(Slot slot) override;
  void Removed(Slot slot) override;
  std::optional<Slot> Victim(absl::FunctionRef<bool(Slot)> may_go) override;
  std::optional<Slot> VictimOfSize(
      int64_t bytes, int64_t units,
      absl::FunctionRef<std::optional<int64_t>(Slot)> size_if_it_may_go) override;
  void Routed(int number, std::span<const int32_t> experts, int64_t tokens) override;
  void Expected(Slot slot) override;

  void Assume(int number, std::span<const float> rates);
  // Uses per token. 1 for what is expected, and for what is not an expert.
  float RateOf(Slot slot) const;
  float RateOf(int number, int expert) const;
  // Returns the number of the layer that runs next, and Forecast::ScoreNext.
  int ScoreNext(int64_t tokens, std::vector<float>& scores) const;

 private:
  // Bits of a float that is not negative, which order like it. The largest goes first.
  using Key = int32_t;
  static constexpr Key kStays = Tournament::kLeast;
  static constexpr Key kUnknown = kStays - 1;

  struct Layer {
    int number;
    std::vector<Slot> slots;       // By expert, as are the next two.
    std::vector<float> sizes;      // What its wait is multiplied by; 0 while it is expected.
    Tournament keys;               // kStays if it is absent or pinned.
    std::vector<int32_t> classes;  // Of size.
    std::vector<bool> is_listed;   // In the next.
    std::vector<int> expected;
    std::vector<Key> worst_of_class;  // Found on demand, and dropped at any change.
  };
  struct Place {
    int layer = -1;  // Stays so for a unit that is not an expert.
    int expert = 0;
    float size = 0;
    int64_t last_used = 0;
  };

  void Rekey(int index);
  void SetKey(Slot slot, bool may_go);
  // Adds the time until the layer runs.
  Key FromNow(int index, Key key) const;
  // The experts among which a victim of some size is sought.
  static std::pair<size_t, size_t> Searched(const Layer& layer);
  Key WorstOfClass(Layer& layer, int32_t size_class);
  std::optional<Slot> WorstOfSize(int32_t size_class);
  bool IsInWorstQuarter(int index, Key key) const;
  // Offers experts until one goes, or until those left will be used within `tokens`.
  std::optional<Slot> OfferExperts(float tokens, absl::FunctionRef<bool(Slot)> may_go);

  Forecast forecast_;
  absl::flat_hash_map<int, int> index_of_layer_;
  std::vector<Layer> layers_;
  Tournament worst_layer_;  // Current only within Victim.
  absl::flat_hash_map<int64_t, int32_t> class_of_size_;
  std::vector<Place> places_;  // By slot.
  std::unique_ptr<EvictionPolicy> others_ = MakeLru();
  std::vector<Slot> refused_;
  int64_t calls_ = 0;
};

}  // namespace tierline
