// A model to be filled with seeded random weights, and the writing of it.
#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/container.h"

namespace tierline {

// Marks a file whose weights are random.
inline constexpr std::string_view kSyntheticKey = "tierline.synthetic";

struct WeightBlueprint {
  std::string name;
  const Codec* codec;
  std::vector<int64_t> dims;      // Columns, rows, experts; trailing ones may be left out.
  std::vector<int> rates;         // By expert, for a codec with a directory.
  std::optional<float> near;      // For F32 multipliers: a value that they all stay close to.
  std::vector<float> row_scales;  // For an F32 matrix.
};

struct Blueprint {
  // The tensors of the file, in order.
  std::vector<Tensor> Tensors() const;
  // What opening the file would give, without a file.
  absl::StatusOr<Container> Headers(const std::string& name) const;

  Metadata metadata;
  std::vector<WeightBlueprint> weights;
};

// `progress` gets the bytes written and the total, and can stop the writing by returning an error.
using Progress = absl::FunctionRef<absl::Status(int64_t done, int64_t total)>;
absl::Status WriteRandomModel(const Blueprint& blueprint, uint64_t seed,
                              const std::filesystem::path& path, Progress progress);

}  // namespace tierline
