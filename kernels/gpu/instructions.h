// All that the kernels use of a GPU beyond CUDA's own intrinsics. Tests compile the kernels for the
// CPU, against a stand-in for this header.
#pragma once

#include <array>
#include <cstdint>

#define TIERLINE_DEVICE __device__ __forceinline__

namespace tierline::gpu {

template <class Arguments>
const void* HandleOf(void (*kernel)(Arguments)) {
  return reinterpret_cast<const void*>(kernel);
}

template <class T>
TIERLINE_DEVICE T* SharedMemory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
}

// Hides how an address was worked out. The compiler then keeps it in registers through a loop,
// where it would otherwise add up its terms again for every load.
TIERLINE_DEVICE const uint8_t* Opaque(const uint8_t* address) {
  asm("" : "+l"(address));
  return address;
}

// Each of the selector's four low nibbles picks one of the eight bytes with its low three bits.
// Its fourth bit, which __byte_perm ignores, gives that byte's sign in every bit instead.
TIERLINE_DEVICE uint32_t PermuteOrSign(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

TIERLINE_DEVICE float FromHalf(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

TIERLINE_DEVICE int64_t Nanoseconds() {
  int64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// A warp multiplies 16 rows by 8 inputs, over 16 signed bytes. Lane 4 g + t gives quarter t of
// rows g and g + 8 and of input g, and gets those two rows times inputs 2 t and 2 t + 1.
TIERLINE_DEVICE std::array<int, 4> MultiplyByteTile(uint32_t upper, uint32_t lower,
                                                    uint32_t input) {
  std::array<int, 4> sums{};
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(upper), "r"(lower), "r"(input));
#else
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+r"(sums[2 * half]), "+r"(sums[2 * half + 1])
                 : "r"(half == 0 ? upper : lower), "r"(input));
  }
#endif
  return sums;
}

// Likewise over 8 floats, of which only the top 19 bits count, added to `sums`. From sm_80.
TIERLINE_DEVICE void MultiplyFloatTile(uint2 upper, uint2 lower, uint2 input,
                                       std::array<float, 4>& sums) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(input.x), "r"(input.y));
#else
  __trap();
#endif
}

}  // namespace tierline::gpu
