// Evicts the expert that will go unused longest, weighed by the room that it takes.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>
#include <vector>

#include "policies/eviction.h"
#include "policies/forecast.h"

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
  static constexpr Key kStays = -1;

  struct Layer {
    int number;
    std::vector<Slot> slots;   // By expert, as are the next two.
    std::vector<float> sizes;  // What its wait is multiplied by; 0 while it is expected.
    std::vector<Key> keys;     // kStays if it is absent or pinned.
    std::optional<Key> worst;
  };
  struct Place {
    int layer = -1;  // Stays so for a unit that is not an expert.
    int expert = 0;
    float size = 0;
    int64_t last_used = 0;
  };

  void Rekey(int index);
  void SetKey(Slot slot, bool may_go);
  // The next slot to offer, and its wait in tokens.
  std::optional<std::pair<Slot, float>> WorstExpert();

  Forecast forecast_;
  absl::flat_hash_map<int, int> index_of_layer_;
  std::vector<Layer> layers_;
  std::vector<Place> places_;  // By slot.
  std::unique_ptr<EvictionPolicy> others_ = MakeLru();
  std::vector<Slot> refused_;
  int64_t calls_ = 0;
};

}  // namespace tierline
