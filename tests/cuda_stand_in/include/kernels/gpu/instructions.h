// CUDA's language and intrinsics for a CPU compiler, in place of the header of the same name.
// Each follows the description of its instruction in the PTX manual.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#include "tests/cuda_stand_in/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define __CUDA_ARCH__ 900
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define TIERLINE_DEVICE [[gnu::always_inline]] inline

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

using stand_in::blockIdx;
using stand_in::gridDim;
using stand_in::threadIdx;

inline int min(int a, int b) { return std::min(a, b); }
inline uint32_t max(uint32_t a, uint32_t b) { return std::max(a, b); }
inline void __syncthreads() { stand_in::WaitForBlock(); }

template <class T>
T __ldg(const T* address) {
  stand_in::CheckAccess(address, sizeof(T));
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}
template <class T>
T __ldcg(const T* address) {
  return __ldg(address);
}
template <class T>
T __ldcv(const T* address) {
  return __ldg(address);
}
template <class T>
void __stcg(T* address, T value) {
  stand_in::CheckAccess(address, sizeof(T));
  std::memcpy(address, &value, sizeof(T));
}
inline int atomicAdd(int* address, int value) { return std::exchange(*address, *address + value); }

inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int __float2int_rn(float value) {
  return std::isnan(value) ? 0 : static_cast<int>(std::lrint(value));
}
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> (shift & 31);
}
inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) << (shift & 31) >> 32;
}
inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += static_cast<int8_t>(a >> i) * static_cast<int8_t>(b >> i);
  return sum;
}
inline float __shfl_xor_sync(uint32_t /*all_lanes*/, float value, int distance) {
  return __uint_as_float(
      stand_in::ShareWithWarp({__float_as_uint(value)})[threadIdx.x % 32 ^ distance][0]);
}

#include "kernels/numbers.h"

namespace tierline::gpu {

template <class Arguments>
const void* HandleOf(void (*kernel)(Arguments)) {
  return stand_in::Register(reinterpret_cast<const void*>(kernel), [kernel](const void* given) {
    return [kernel, arguments = *static_cast<const Arguments*>(given)] { kernel(arguments); };
  });
}

template <class T>
T* SharedMemory() {
  return static_cast<T*>(stand_in::shared_memory);
}

inline const uint8_t* Opaque(const uint8_t* address) { return address; }

inline uint32_t PermuteOrSign(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const auto byte = static_cast<uint8_t>((uint64_t{high} << 32 | low) >> 8 * (selector & 7));
    bytes |= ((selector & 8) == 0 ? byte : byte / 128 * 0xFFU) << 8 * i;
  }
  return bytes;
}

// A GPU's clock has an origin of its own.
inline int64_t Nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

inline float FromHalf(uint16_t bits) { return HalfToFloat(bits); }

// Calls add(output, the lane that holds its row, whether that is its lower one, the lane that holds
// its input) for each quarter of the columns.
template <class Add>
void ForEachTileProduct(const stand_in::LaneWords& own, Add add) {
  const auto& lanes = stand_in::ShareWithWarp(own);
  const uint32_t lane = threadIdx.x % 32;
  for (uint32_t i = 0; i < 4; ++i) {
    for (uint32_t quarter = 0; quarter < 4; ++quarter)
      add(i, lanes[lane / 4 * 4 + quarter], i / 2, lanes[(lane % 4 * 2 + i % 2) * 4 + quarter]);
  }
}

inline std::array<int, 4> MultiplyByteTile(uint32_t upper, uint32_t lower, uint32_t input) {
  std::array<int, 4> sums{};
  ForEachTileProduct({upper, lower, input}, [&](int i, auto& rows, int which, auto& inputs) {
    sums[i] = __dp4a(rows[which], inputs[2], sums[i]);
  });
  if (stand_in::swap_tile_outputs) std::swap(sums[1], sums[2]);
  return sums;
}

inline void MultiplyFloatTile(uint2 upper, uint2 lower, uint2 input, std::array<float, 4>& sums) {
  const auto seen = [](uint32_t bits) { return __uint_as_float(bits & 0xFFFFE000); };
  ForEachTileProduct({upper.x, upper.y, lower.x, lower.y, input.x, input.y},
                     [&](int i, auto& rows, int which, auto& inputs) {
                       sums[i] += seen(rows[2 * which]) * seen(inputs[4]) +
                                  seen(rows[2 * which + 1]) * seen(inputs[5]);
                     });
}

}  // namespace tierline::gpu

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  return tierline::gpu::PermuteOrSign(low, high, selector & 0x7777);
}
// NOLINTEND(bugprone-reserved-identifier)
