// An n-gram table that a checkpoint stores as several tensors, as one range of rows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/weight.h"

namespace tierline {

struct TableRow {
  int weight;
  int64_t row;
};

struct ShardedTable {
  // Nothing if there is no weight NAME.shard_0.weight of the table class.
  static absl::StatusOr<std::optional<ShardedTable>> Find(std::span<const Weight> weights);

  int64_t rows() const { return ends.back(); }
  TableRow Locate(int64_t row) const;

  std::string name;  // NAME.weight
  std::vector<int> shards;
  std::vector<int64_t> ends;  // The row after each shard's last.
};

}  // namespace tierline
