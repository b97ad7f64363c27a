// Random matrices in memory, for benchmarks and tests.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/codec.h"
#include "kernels/random.h"

namespace tierline {

// A codec's shared tensors, made up, and the tables built from them.
class RandomTables {
 public:
  RandomTables(const Codec& codec, Random& random);

  std::span<uint8_t> tensor(int index) { return tensors_[index]; }
  // Call again after changing a tensor. Returns what TableSpec::build does.
  std::string_view Build();
  const void* get() const { return tables_.data(); }

 private:
  const TableSpec* spec_;
  std::vector<std::vector<uint8_t>> tensors_;
  std::vector<uint8_t> tables_;
};

int64_t MatrixBytes(const Codec& codec, const Shape& shape);

// Lays a random matrix out in MatrixBytes() bytes at `out`.
Matrix MakeRandomMatrix(const Codec& codec, const Shape& shape, const RandomTables& tables,
                        Random& random, uint8_t* out);

}  // namespace tierline
