// The Gyro types. A block of 128 weights is an F16 scale and a ring of bits; each step's 15-bit
// state is hashed to one point of a fixed codebook (pair types) or to two (quad types).
#pragma once

#include <array>
#include <cstdint>

#include "kernels/codec.h"

namespace tierline {

extern const Codec kTqk4;
extern const Codec kTqk5;
extern const Codec kTqk6;
extern const Codec kTqk7;
extern const Codec kTq2T;
extern const Codec kTqp5;
extern const Codec kTqp6;
extern const Codec kTqp7;

inline constexpr uint32_t kGyroMultiplier = 0x9E3779B1;
inline constexpr uint32_t kGyroStateMask = 0x7FFF;

TIERLINE_INLINE constexpr std::array<size_t, 2> GyroPoints(uint32_t state) {
  const uint32_t hash = state * kGyroMultiplier;
  return {hash >> 21, hash >> 10 & 2047};
}

// The payload is one integer, and step 0 owns its top bits.
template <int kStepBits, int kWeightsPerStep>
struct GyroLayout {
  static constexpr int kWeights = kWeightsPerStep;
  static constexpr int kSteps = 128 / kWeights;
  static constexpr int kPayloadBytes = kSteps * kStepBits / 8;

  TIERLINE_INLINE static constexpr int LowestBit(int step) {
    return (kSteps - 1 - step) * kStepBits;
  }

  // Where the payload keeps the nth byte of a step's window. Only TQ2_T is big-endian.
  TIERLINE_INLINE static constexpr int WindowByte(int step, int nth) {
    const int byte = (LowestBit(step) / 8 + nth) % kPayloadBytes;
    return kStepBits == 8 ? kPayloadBytes - 1 - byte : byte;
  }
};

// The results of make(layout) for each type, in the order of their declarations above.
template <class Make>
constexpr auto ForGyroLayouts(Make make) {
  return std::array{make(GyroLayout<4, 4>()), make(GyroLayout<5, 4>()), make(GyroLayout<6, 4>()),
                    make(GyroLayout<7, 4>()), make(GyroLayout<8, 4>()), make(GyroLayout<5, 2>()),
                    make(GyroLayout<6, 2>()), make(GyroLayout<7, 2>())};
}

extern const std::array<uint16_t, 4096> kGyroCodebook;

// The fast kernels round the codebook to signed bytes in units of kGyroUnit, a point to an entry.
inline constexpr float kGyroUnit = 3.984375F / 127;
extern const std::array<uint16_t, 2048> kGyroBytePairs;
extern const std::array<uint32_t, 32768> kGyroByteQuads;  // Both points, by state.

using GyroKernels = std::array<CpuKernel, 8>;
TIERLINE_DECLARE_PER_ISA(GyroKernels, kGyroKernels);

}  // namespace tierline
