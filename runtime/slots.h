// Which expert is in which of a host's equal slots. The memory, and the copying, are the host's.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "policies/ledger.h"
#include "runtime/model.h"

namespace tierline {

class Slots {
 public:
  Slots(std::shared_ptr<Model> model, int32_t count);

  // Returns the experts that the host must now copy to their places.
  absl::StatusOr<std::vector<int32_t>> Place(int layer, std::span<const int32_t> experts,
                                             std::span<int32_t> places);

 private:
  std::shared_ptr<Model> model_;
  int32_t count_;
  Ledger ledger_;  // A slot counts as one byte.
};

}  // namespace tierline
