#include "io/sharded_table.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace tierline {

absl::StatusOr<std::optional<ShardedTable>> ShardedTable::Find(std::span<const Weight> weights) {
  constexpr std::string_view kFirst = "shard_0.weight";
  const auto first = std::ranges::find_if(weights, [&](const Weight& weight) {
    return weight.kind() == WeightClass::kTable && weight.name.ends_with(kFirst);
  });
  if (first == weights.end()) return std::nullopt;
  const std::string stem = first->name.substr(0, first->name.size() - kFirst.size());
  absl::flat_hash_map<std::string, int> by_name;
  for (int id = 0; id < std::ssize(weights); ++id) {
    if (weights[id].name.starts_with(stem + "shard_")) by_name[weights[id].name] = id;
  }

  ShardedTable table{stem + "weight"};
  int64_t rows = 0;
  for (size_t number = 0; number < by_name.size(); ++number) {
    const std::string name = absl::StrFormat("%sshard_%d.weight", stem, number);
    const auto found = by_name.find(name);
    if (found == by_name.end()) return BadFile("the n-gram table lacks '%s'", Printable(name));
    const Weight& shard = weights[found->second];
    if (shard.codec != first->codec || shard.cols != first->cols)
      return BadFile("'%s' differs in type or width from the table's other shards",
                     Printable(name));
    table.shards.push_back(found->second);
    table.ends.push_back(rows += shard.rows);
  }
  return table;
}

TableRow ShardedTable::Locate(int64_t row) const {
  const size_t shard = std::ranges::upper_bound(ends, row) - ends.begin();
  return {shards[shard], row - (shard > 0 ? ends[shard - 1] : 0)};
}

}  // namespace tierline
