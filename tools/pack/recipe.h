// What packing makes of each tensor of a model, decided before any weight is read.
#pragma once

#include <filesystem>
#include <optional>

#include "io/gguf_writer.h"
#include "io/manifest.h"
#include "tools/pack/calibration.h"

namespace tierline {

struct PackSettings {
  std::filesystem::path source;
  std::filesystem::path output;
  PerClass<const Codec*> types{};  // Null keeps a class as it is.
  std::filesystem::path calibration;
  // For weights of even size, this least increases the output's error.
  double alpha = 0.25;
  uint64_t seed = 1;
  std::optional<int64_t> ram_bytes;
  std::optional<int> threads;
};

// The types that can be written.
std::vector<const Codec*> PackableTypes();

// A piece of work is at most this many weights, or this many bytes to copy.
inline constexpr int64_t kPieceWeights = 1 << 18;
inline constexpr int64_t kPieceBytes = 4 * kPieceWeights;

struct Encoding {
  int64_t rows_per_piece() const { return kPieceWeights / shape.cols; }
  int64_t pieces_per_matrix() const { return CeilDiv(shape.rows, rows_per_piece()); }

  const Weight* source;
  const Codec* type;
  Shape shape;
  bool transposed;             // The source has a row for each input.
  std::vector<float> factors;  // Of the columns, before they are rotated. Empty if they are not.
  int first_tensor = 0;        // In the layout, followed by the type's other parts.
  bool calibrated = false;
  int scales_tensor = -1;
};

struct Copy {
  Extent from;
  int tensor;
};

// A matrix of a chosen class that stays as it is.
struct Kept {
  std::string name;
  std::string reason;
};

struct Recipe {
  static absl::StatusOr<Recipe> For(const PackSettings& settings);

  Manifest source;
  std::optional<Calibration> calibration;
  GgufLayout layout;
  std::vector<Encoding> encodings;
  std::vector<Copy> copies;
  std::vector<Kept> kept;
};

}  // namespace tierline
