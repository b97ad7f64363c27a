// Mach-2's spine: a four-bit trellis whose 16-bit states each pick one of 512 pairs, and a sign
// for the first of the two.   W = diag(sv) H Q transpose(H) diag(su)
#pragma once

#include <array>
#include <cstdint>

#include "kernels/codec.h"

namespace tierline {

extern const Codec kMach2Spine;

inline constexpr int kSpineTileBytes = 128;
inline constexpr int kSpineZero = 32;

enum SpinePart : uint8_t { kSpineCodes, kSpineInputScales, kSpineOutputScales };

// Bits 0 to 8 pick the pair and bit 9 negates its first value.
TIERLINE_INLINE constexpr uint32_t SpineIndex(uint32_t state) {
  return (state * (state + 1) & 0xFFFF) >> 6;
}

// Of the two states that start in the first word of a TileWindow.
TIERLINE_INLINE constexpr std::array<uint32_t, 2> SpineIndices(uint32_t window) {
  return {SpineIndex(window >> 16), SpineIndex(window >> 8)};
}

struct SpineTables {
  std::array<std::array<float, 2>, 1024> pairs;  // By SpineIndex.

  // The fast kernels need each value to be an integer from -32 to 32 times one step, up to F16
  // rounding. They hold it as a code: that integer plus kSpineZero.
  bool on_lattice;
  float step;
  std::array<uint16_t, 1024> code_pairs;
  std::array<std::array<uint8_t, 512>, 2> code_planes;
};

TIERLINE_DECLARE_PER_ISA(CpuKernel, kMach2SpineKernel);

}  // namespace tierline
