// What a codec tells the rest of the library: how files store it, what its weights are, and which
// kernels multiply by it. docs/codecs.md shows how to add one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/isa.h"
#include "kernels/rotation.h"

namespace tierline {

struct Codec;
class Random;

// A matrix is stored as up to this many byte ranges. Part 0 holds the codes.
inline constexpr int kMaxParts = 4;

// y = W x has `rows` outputs and `cols` inputs.
struct Shape {
  int64_t rows = 0;
  int64_t cols = 0;
  int rate = 0;  // Only for codecs whose matrices differ in bits per weight.
};

// A matrix in memory, or a band of its rows. Owns nothing; no pointer needs any alignment.
struct Matrix {
  const Codec* codec = nullptr;
  Shape shape;
  std::array<const uint8_t*, kMaxParts> parts{};
  int64_t first_row = 0;         // The row at which the parts that are stored by row begin.
  const void* tables = nullptr;  // From TableSpec::build.
  Rotation input_rotation;       // Declared by the file; a codec's own is in Codec::rotation.
  bool unpacked = false;         // Part 0 came from CpuKernel::unpack.
};

// Rows [row_begin, row_end) of a matrix times several prepared inputs.
struct Work {
  int64_t row_begin = 0;  // A multiple of the codec's row step.
  int64_t row_end = 0;
  int tokens = 0;
  const uint8_t* const* inputs = nullptr;
  float* const* outputs = nullptr;  // Each is indexed by row.
};

// A kernel gets at most this many tokens at once, so that their sums fit on its stack.
inline constexpr int kMaxKernelTokens = 64;

// A kernel that is bound by memory reads this many distant parts of its matrix in step. A core's
// prefetcher runs only so far ahead of each stream: on Zen 3, four get 1.4 times the rate of one.
inline constexpr int kStreams = 4;

// One codec on one instruction set. An output's bits depend only on its row and its input: never
// on the other rows or tokens of the call, nor on the form.
struct CpuKernel {
  // Quantises activations. Null for a kernel that takes them in F32.
  int64_t (*input_bytes)(int64_t cols) = nullptr;
  void (*prepare)(const float* x, int64_t cols, uint8_t* input) = nullptr;
  void (*multiply)(const Matrix&, const Work&) = nullptr;

  // Only kernels that are bound by look-ups have an unpacked form.
  int64_t (*unpacked_bytes)(const Shape&) = nullptr;
  void (*unpack)(const Matrix&, int64_t row_begin, int64_t row_end, uint8_t* out) = nullptr;
  const CpuKernel* unpacked = nullptr;
};

// A tensor's dimensions, fastest first, padded with ones.
using Dims = std::array<int64_t, 4>;

// One of the tensors that together replace `NAME.weight`.
struct PartSpec {
  std::string_view suffix;
  std::string_view type;
  bool by_row;  // Its bytes for a band of rows are a slice of the whole.
  int64_t (*bytes)(const Shape&);
  int64_t first_dim = 0;  // As written to a file, if it is not a row's or the matrix's length.
};

struct SharedTensorSpec {
  std::string_view name;
  std::string_view type;
  int64_t bytes;
  int64_t first_dim;
};

// Look-up tables that all of a model's matrices of one codec share.
struct TableSpec {
  std::span<const SharedTensorSpec> tensors;
  std::string_view optional_key;  // An array of integers in the metadata.
  int64_t bytes;
  // Fills `tables`. Returns what is wrong with the inputs, or nothing.
  std::string_view (*build)(std::span<const uint8_t* const> tensors,
                            std::optional<std::span<const int64_t>> key, void* tables);
  // Makes up tensor number `index`, with the structure that real ones have.
  void (*fill_random)(int index, Random&, uint8_t* tensor);
};

struct Codec {
  std::string_view name;

  // A tensor type has a GGUF id (or -1) and stores each `block_cols` weights in `block_bytes`.
  int gguf_type = -1;
  int64_t block_cols = 1;
  int64_t block_bytes = 0;

  // A codec that is spread over several tensors lists them instead.
  std::span<const PartSpec> parts = {};
  Shape (*shape_of)(std::span<const Dims> parts) = nullptr;
  int64_t row_step = 1;
  // An I32 tensor with, per matrix, where part 0 starts (in 16-bit words) and its rate.
  std::string_view directory_suffix = {};
  int min_rate = 0;
  int max_rate = 0;
  bool may_be_padded = false;  // The stored matrix can be larger than the model's.

  // The file must have this metadata value, or the names and ids above mean something else.
  std::string_view required_key = {};
  int64_t required_value = 0;

  const TableSpec* tables = nullptr;
  Rotation (*rotation)(const Matrix&, Side) = nullptr;

  // The definition: one row, before any rotation. Null for a type that is only served by lease.
  void (*decode_row)(const Matrix&, int64_t row, float* out) = nullptr;
  // Null, or returning null, means decoding rows and multiplying in F32.
  const CpuKernel* (*kernel)(const Matrix&, Isa) = nullptr;
  bool on_gpu = false;  // Its folder has a gpu.cu. A plan needs this even without CUDA.
  // Turns a part's random bytes into finite weights whose RMS is about `size`.
  void (*settle)(int part, float size, std::span<uint8_t> bytes) = nullptr;

  int part_count() const { return parts.empty() ? 1 : static_cast<int>(parts.size()); }
  bool IsByRow(int part) const { return parts.empty() || parts[part].by_row; }
  int64_t PartBytes(int part, const Shape& shape) const {
    return parts.empty() ? shape.rows * (shape.cols / block_cols) * block_bytes
                         : parts[part].bytes(shape);
  }
};

// For Codec::kernel, where the choice depends on the instruction set alone.
template <const PerIsa<CpuKernel>& kKernels>
const CpuKernel* KernelFrom(const Matrix& /*matrix*/, Isa isa) {
  return ForIsa(kKernels, isa);
}

// Where a by-row part holds `row`, a multiple of the codec's row step.
const uint8_t* RowData(const Matrix& matrix, int part, int64_t row);

// For Codec::decode_row, where a row is a run of independent blocks.
template <void (*kDecodeBlock)(const uint8_t* block, float* out)>
void DecodeBlocks(const Matrix& matrix, int64_t row, float* out) {
  const uint8_t* block = RowData(matrix, 0, row);
  for (int64_t col = 0; col < matrix.shape.cols; col += matrix.codec->block_cols) {
    kDecodeBlock(block, out + col);
    block += matrix.codec->block_bytes;
  }
}

// Why the codec cannot store this shape, or nothing.
std::string_view ShapeProblem(const Codec& codec, const Shape& shape);

std::span<const Codec* const> AllCodecs();
const Codec* FindCodec(std::string_view name);
const Codec* FindGgufType(int64_t id);

}  // namespace tierline
