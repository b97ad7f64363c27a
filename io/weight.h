// A weight: one matrix, or one per expert, whatever tensors the file spreads it over.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "io/container.h"
#include "io/names.h"
#include "kernels/codec.h"

namespace tierline {

inline constexpr int64_t kMaxExperts = 1 << 16;

struct StoredMatrix {
  std::array<Extent, kMaxParts> parts;
  int rate = 0;
};

struct Weight {
  // A coded weight is called NAME.weight, like the tensor that it replaces.
  std::string name;
  NameFacts place;
  const Codec* codec = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<StoredMatrix> matrices;
  int64_t file_bytes = 0;
  const void* tables = nullptr;
  Rotation input_rotation;

  WeightClass kind() const { return place.kind; }
  int count() const { return static_cast<int>(matrices.size()); }
  bool rotated() const {
    return codec->rotation != nullptr || input_rotation.family != Hadamard::kNone;
  }

  // Scales and biases: too small to be worth a read of their own.
  bool IsSideData(int part) const {
    return !codec->IsByRow(part) || (kind() == WeightClass::kExpert && rows == 1);
  }

  // All but the addresses of the parts.
  Matrix Describe(int index) const {
    return {.codec = codec,
            .shape = {rows, cols, matrices[index].rate},
            .tables = tables,
            .input_rotation = input_rotation};
  }

  // Where the file keeps rows [begin, end) of a by-row part, or all of any other part.
  Extent RowExtent(int index, int part, int64_t begin, int64_t end) const;
};

// Groups the container's tensors into weights, and checks each against its codec. Leaves out the
// tensors that codecs share.
absl::StatusOr<std::vector<Weight>> AssembleWeights(const Container& container);

}  // namespace tierline
