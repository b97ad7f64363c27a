// Scalars as model files store them: little-endian, and at any alignment except in VRAM.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

// For helpers that per-instruction-set code shares with ordinary code. An out-of-line copy could
// be compiled with AVX-512 and then chosen by the linker for everyone.
#ifdef __CUDACC__
#define TIERLINE_INLINE __host__ __device__ __forceinline__
#else
#define TIERLINE_INLINE [[gnu::always_inline]] inline
#endif

namespace tierline {

static_assert(std::endian::native == std::endian::little);

template <class T>
TIERLINE_INLINE T LoadAs(const uint8_t* bytes, int64_t index = 0) {
#ifdef __CUDA_ARCH__
  return __ldg(reinterpret_cast<const T*>(bytes) + index);
#else
  T value;
  std::memcpy(&value, bytes + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
#endif
}

template <class T>
TIERLINE_INLINE void StoreAs(T value, uint8_t* bytes, int64_t index = 0) {
  std::memcpy(bytes + index * int64_t{sizeof(T)}, &value, sizeof(T));
}

TIERLINE_INLINE constexpr float HalfToFloat(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t rest = half & 0x7FFFU;
  if (rest < 0x400) {  // Subnormal. Scaling the integer works under flush-to-zero too.
    return std::bit_cast<float>(sign |
                                std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F));
  }
  const uint32_t exponent_shift = rest >= 0x7C00 ? 224 : 112;
  return std::bit_cast<float>(sign | ((rest << 13) + (exponent_shift << 23)));
}

// Rounds to nearest, ties to even. For finite values.
TIERLINE_INLINE constexpr uint16_t FloatToHalf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  const uint32_t rest = bits & 0x7FFFFFFFU;
  if (rest >= 0x47800000) return static_cast<uint16_t>(sign | 0x7C00U);
  if (rest < 0x38800000) {  // Adding one half leaves the rounded subnormal in the low bits.
    return static_cast<uint16_t>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(rest) + 0.5F));
  }
  return static_cast<uint16_t>(sign | ((rest - (112U << 23) + 0xFFF + ((rest >> 13) & 1)) >> 13));
}

TIERLINE_INLINE float LoadHalf(const uint8_t* bytes, int64_t index = 0) {
  return HalfToFloat(LoadAs<uint16_t>(bytes, index));
}

TIERLINE_INLINE float LoadBf16(const uint8_t* bytes, int64_t index = 0) {
  return std::bit_cast<float>(uint32_t{LoadAs<uint16_t>(bytes, index)} << 16);
}

TIERLINE_INLINE constexpr int64_t CeilDiv(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

TIERLINE_INLINE constexpr int64_t RoundUp(int64_t value, int64_t step) {
  return CeilDiv(value, step) * step;
}

}  // namespace tierline
