// Random matrices of every codec, so that a new one is tested unasked.
#pragma once

#include <sys/mman.h>

#include <list>

#include "kernels/random_matrices.h"
#include "tests/support/checks.h"

namespace tierline {

inline constexpr Arithmetic kDefinition{Isa::kScalar};

// Bytes that end at an inaccessible page, so that reading past them crashes.
class FencedBytes {
 public:
  explicit FencedBytes(int64_t size)
      : mapped_(RoundUp(size, kFence) + kFence),
        start_(static_cast<uint8_t*>(
            mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        data_(start_ + mapped_ - kFence - size) {
    mprotect(data_ + size, kFence, PROT_NONE);
  }
  FencedBytes(const FencedBytes&) = delete;
  FencedBytes& operator=(const FencedBytes&) = delete;
  ~FencedBytes() { munmap(start_, mapped_); }

  uint8_t* data() const { return data_; }

 private:
  static constexpr int64_t kFence = 65536;
  int64_t mapped_;
  uint8_t* start_;
  uint8_t* data_;
};

struct Subject {
  Subject(const Codec& codec, const Shape& shape, const RandomTables& tables, Random& random)
      : matrix{.codec = &codec, .shape = shape, .tables = tables.get()} {
    for (int part = 0; part < codec.part_count(); ++part) {
      uint8_t* bytes = parts.emplace_back(codec.PartBytes(part, shape)).data();
      FillRandomPart(codec, shape, part, random, bytes);
      matrix.parts[part] = bytes;
    }
  }

  std::list<FencedBytes> parts;
  Matrix matrix;
};

class EveryCodec {
 protected:
  // Each codec at each rate, on shapes that leave rows and columns over after every vector width.
  void ForEachMatrix(const std::function<void(const Matrix&)>& check) {
    for (const Codec* codec : AllCodecs()) {
      if (codec->decode_row == nullptr) continue;
      RandomTables tables(*codec, random_);
      const bool tiled = codec->row_step > 1;
      Shape shape{tiled ? 48 : 43,
                  tiled ? 160 : codec->block_cols * (codec->block_cols == 1 ? 203 : 3)};
      for (const bool arbitrary_tables : {false, true}) {
        if (arbitrary_tables && !Scramble(*codec, tables)) continue;
        for (shape.rate = codec->min_rate; shape.rate <= codec->max_rate; ++shape.rate) {
          SCOPED_TRACE(absl::StrFormat("%s, rate %d, arbitrary tables %d", codec->name, shape.rate,
                                       arbitrary_tables));
          check(Subject(*codec, shape, tables, random_).matrix);
        }
      }
    }
  }

  bool Scramble(const Codec& codec, RandomTables& tables) {
    if (codec.tables == nullptr) return false;
    random_.Fill(tables.tensor(0));
    if (codec.tables->tensors[0].type == "F16")
      Settle(tables.tensor(0), {Number::kHalf, 2, 1, true, 1});
    EXPECT_EQ(tables.Build(), "");
    return true;
  }

  Random random_{7};
};

}  // namespace tierline
