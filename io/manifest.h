// Everything known about a model without reading its weights.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/container.h"
#include "io/ngram.h"
#include "io/sharded_table.h"
#include "io/subset.h"
#include "io/weight.h"

namespace tierline {

// A layer's routed experts. Expert e is matrix e of each of these weights.
struct ExpertLayer {
  std::vector<int> weights;
  int count = 0;
};

struct ClassTotals {
  int64_t bytes = 0;
  int64_t parameters = 0;
  int64_t bytes_per_token = 0;  // Read by one decode step; for experts, on average.
};

// Gives a model the donor's n-gram table in place of its own.
absl::Status TakeTable(Container donor, Container& container);

struct Manifest {
  // `table_path`, unless empty, names a second model file from which the n-gram table is taken.
  static absl::StatusOr<Manifest> Open(const std::filesystem::path& path,
                                       const std::filesystem::path& table_path = {});
  static absl::StatusOr<Manifest> FromContainer(Container container);

  absl::Status Restrict(const Subset& subset);

  // The index of a weight, or -1. A sharded table as a whole comes after the last weight.
  int Find(std::string_view name) const;
  int FirstOf(WeightClass kind) const;
  int TableId() const;
  // Null unless the id is that of a sharded table as a whole.
  const ShardedTable* ShardsOf(int id) const {
    return sharded_table && id == std::ssize(weights) ? &*sharded_table : nullptr;
  }

  // Whether a token multiplies by all of the weight, rather than picking rows or experts from it.
  bool IsDense(const Weight& weight) const;
  PerClass<ClassTotals> Totals() const;
  // An upper bound on the memory that this object holds, and that building it left behind.
  int64_t FootprintBytes() const;

  Files files;
  Metadata metadata;
  int64_t tensor_count = 0;
  std::vector<Weight> weights;
  std::map<int, ExpertLayer> expert_layers;  // By layer number.
  int layer_count = 0;
  int experts_used = 0;    // By one token in one layer; 0 if the model does not say.
  bool tied_head = false;  // The embedding is also the head.
  std::optional<NGramHash> ngram;
  std::optional<ShardedTable> sharded_table;

  // What the weights' `tables` and `input_rotation` point into.
  std::vector<std::vector<uint8_t>> codec_tables;
  std::vector<float> rotation_signs;
  PerClass<int64_t> shared_tensor_bytes{};
  absl::flat_hash_map<std::string, int> weight_by_name;
};

}  // namespace tierline
