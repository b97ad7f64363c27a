#include <algorithm>
#include <list>
#include <vector>

#include "policies/eviction.h"

namespace tierline {
namespace {

class Lru final : public EvictionPolicy {
 public:
  void Admitted(Slot slot, const UnitKey& /*unit*/, int64_t /*bytes*/) override {
    if (slot >= std::ssize(places_)) places_.resize(slot + 1);
    places_[slot] = oldest_first_.insert(oldest_first_.end(), slot);
  }

  void Used(Slot slot) override {
    oldest_first_.splice(oldest_first_.end(), oldest_first_, places_[slot]);
  }

  void Removed(Slot slot) override { oldest_first_.erase(places_[slot]); }

  std::optional<Slot> Victim(absl::FunctionRef<bool(Slot)> may_go) override {
    const auto found = std::ranges::find_if(oldest_first_, may_go);
    return found == oldest_first_.end() ? std::nullopt : std::optional(*found);
  }

 private:
  std::list<Slot> oldest_first_;
  std::vector<std::list<Slot>::iterator> places_;
};

}  // namespace

std::unique_ptr<EvictionPolicy> MakeLru() { return std::make_unique<Lru>(); }

}  // namespace tierline
