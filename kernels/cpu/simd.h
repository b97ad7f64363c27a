// Highway's vectors, and the few operations that the packaged Highway lacks. This is the only
// header that every kernel needs per instruction set.
//
// Kernels see a vector as one, two or four 128-bit blocks, and mostly give each block its own rows.
// Byte shuffles then work within a block, so one decoder serves every vector width.
#pragma once

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels/codec.h"
#include "kernels/numbers.h"

#if defined(__AVX512VBMI__)
#define TIERLINE_AVX512 1
#endif
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define TIERLINE_VNNI 1
#endif

#define TIERLINE_LAMBDA __attribute__((always_inline))

namespace tierline::TIERLINE_ISA {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<uint8_t> kU8;
inline constexpr hn::ScalableTag<int8_t> kI8;
inline constexpr hn::ScalableTag<uint16_t> kU16;
inline constexpr hn::ScalableTag<int16_t> kI16;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<float> kFloat;
inline constexpr hn::Full128<uint8_t> kBlockTag;

using Bytes = hn::Vec<decltype(kU8)>;
using Words = hn::Vec<decltype(kU16)>;
using Dwords = hn::Vec<decltype(kU32)>;
using Ints = hn::Vec<decltype(kI32)>;
using Floats = hn::Vec<decltype(kFloat)>;
using Block = hn::Vec128<uint8_t>;

inline constexpr int kBytes = hn::MaxLanes(kU8);
inline constexpr int kLanes = kBytes / 4;
inline constexpr int kBlocks = kBytes / 16;

// Calls body(0) .. body(kCount - 1), each with a compile-time constant.
template <int kCount, class Body>
TIERLINE_INLINE void Unrolled(Body body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) TIERLINE_LAMBDA {
    (body(std::integral_constant<int, kIndex>()), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// {make(0), ..., make(kCount - 1)}, likewise.
template <int kCount, class Make>
TIERLINE_INLINE auto MakeArray(Make make) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) TIERLINE_LAMBDA {
    return std::array<decltype(make(std::integral_constant<int, 0>())), kCount>{
        make(std::integral_constant<int, kIndex>())...};
  }(std::make_integer_sequence<int, kCount>());
}

template <int kCount>
TIERLINE_INLINE std::array<Floats, kCount> Zeros() {
  return MakeArray<kCount>([](int) TIERLINE_LAMBDA { return hn::Zero(kFloat); });
}

// Calls body(token) for each token. With kMaxTokens = 1 there is no loop, so that what the body
// indexes by token can stay in registers.
template <int kMaxTokens, class Body>
TIERLINE_INLINE void ForTokens(int tokens, Body body) {
  if constexpr (kMaxTokens == 1) {
    body(0);
  } else {
    // GCC would otherwise copy the body kMaxTokens times, and overflow the instruction cache.
#pragma GCC unroll 1
    for (int token = 0; token < tokens; ++token) body(token);
  }
}

// A batch has more inputs than the hardware follows.
inline constexpr int kInputPrefetchBytes = 128;

TIERLINE_INLINE void Prefetch(const void* bytes, int64_t ahead) {
  // The address may lie past the matrix, which pointer arithmetic does not allow.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(bytes) + ahead));
}

template <class Tag>
TIERLINE_INLINE auto LoadBytesAs(Tag tag, const uint8_t* bytes) {
  return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), bytes));
}

// Widens F16 or BF16 values.
template <class Narrow, class Tag>
TIERLINE_INLINE auto LoadWidened(Tag tag, const uint8_t* bytes) {
  return hn::PromoteTo(tag, LoadBytesAs(hn::Rebind<Narrow, Tag>(), bytes));
}

TIERLINE_INLINE Block LoadBlock(const uint8_t* bytes) { return hn::LoadU(kBlockTag, bytes); }

// The last 16 - kFirst bytes before `end`, then the first kFirst from `begin`.
template <int kFirst>
TIERLINE_INLINE Block LoadAroundRing(const uint8_t* begin, const uint8_t* end) {
  return hn::CombineShiftRightBytes<kFirst>(kBlockTag, LoadBlock(begin), LoadBlock(end - 16));
}

// The vector whose block i is make(i).
template <int kCount = kBlocks, int kFirst = 0, class Make>
TIERLINE_INLINE auto FromBlocks(Make make) {
  if constexpr (kCount == 1) {
    return make(std::integral_constant<int, kFirst>());
  } else {
    const auto low = FromBlocks<kCount / 2, kFirst>(make);
    const auto high = FromBlocks<kCount / 2, kFirst + kCount / 2>(make);
    return hn::Combine(hn::Twice<hn::DFromV<decltype(low)>>(), high, low);
  }
}

// The vector whose block i is the 16 bytes at address(i). Blends can use ports that inserts cannot,
// but AVX-512's are masked loads, which Zen 5's prefetcher does not follow.
template <class Address>
TIERLINE_INLINE Bytes LoadBlocks(Address address) {
  Bytes bytes = hn::LoadDup128(kU8, address(0));
  Unrolled<kBlocks - 1>([&](auto i) TIERLINE_LAMBDA {
    [[maybe_unused]] const Block block = LoadBlock(address(i + 1));
#if TIERLINE_AVX512
    bytes.raw = _mm512_inserti32x4(bytes.raw, block.raw, decltype(i)::value + 1);
#elif HWY_ARCH_X86
    bytes.raw = _mm256_blend_epi32(bytes.raw, _mm256_broadcastsi128_si256(block.raw), 0xF0);
#endif
  });
  return bytes;
}

// Copies the first kSize bytes of one block.
template <size_t kSize = 16, class Vector>
TIERLINE_INLINE void CopyBlock(const Vector& vector, int block, void* out) {
  std::memcpy(out, reinterpret_cast<const uint8_t*>(&vector) + 16 * block, kSize);
}

// Every lane gets the sum of its block.
template <class Vector>
TIERLINE_INLINE Vector SumInBlocks(Vector lanes) {
  lanes += hn::Shuffle1032(lanes);
  return lanes + hn::Shuffle2301(lanes);
}

// Shifts each byte right by kBits (left, if negative) and masks it.
template <int kBits>
TIERLINE_INLINE Bytes BitField(Bytes bytes, uint8_t mask) {
  const Words words = hn::BitCast(kU16, bytes);
  if constexpr (kBits == 0) {
    return bytes & hn::Set(kU8, mask);
  } else if constexpr (kBits > 0) {
    return hn::BitCast(kU8, hn::ShiftRight<kBits>(words)) & hn::Set(kU8, mask);
  } else {
    return hn::BitCast(kU8, hn::ShiftLeft<-kBits>(words)) & hn::Set(kU8, mask);
  }
}

// In each block, the four lanes of `low` and then those of `high`. All must be below 2^16.
TIERLINE_INLINE Words NarrowInBlocks(Dwords low, Dwords high) {
#if TIERLINE_AVX512
  return {_mm512_packus_epi32(low.raw, high.raw)};
#elif HWY_ARCH_X86
  return {_mm256_packus_epi32(low.raw, high.raw)};
#else
  return hn::ConcatEven(kU16, hn::BitCast(kU16, high), hn::BitCast(kU16, low));
#endif
}

// The same position in kBlocks rows.
struct Rows {
  const uint8_t* first;
  int64_t stride;

  TIERLINE_INLINE Bytes Load(int offset) const {
    return LoadBlocks([&](int row) TIERLINE_LAMBDA { return At(row) + offset; });
  }

  // Each row's F32 value in all four lanes of its block.
  TIERLINE_INLINE Floats SpreadFloat(int offset) const {
    return hn::BitCast(kFloat, FromBlocks([&](int row) TIERLINE_LAMBDA {
                         const auto value = LoadAs<float>(At(row) + offset);
                         return hn::BitCast(kBlockTag, hn::Set(hn::Full128<float>(), value));
                       }));
  }

  // Likewise for an F16 value.
  TIERLINE_INLINE Floats SpreadHalf(int offset) const {
    const auto half = [&](int row) TIERLINE_LAMBDA { return LoadAs<int16_t>(At(row) + offset); };
#if HWY_ARCH_X86
    const auto two_rows = [&](int row) TIERLINE_LAMBDA {
      return _mm_blend_epi32(_mm_set1_epi16(half(row)), _mm_set1_epi16(half(row + 1)), 0b1100);
    };
#endif
#if TIERLINE_AVX512
    return {_mm512_cvtph_ps(_mm256_set_m128i(two_rows(2), two_rows(0)))};
#elif HWY_ARCH_X86
    return {_mm256_cvtph_ps(two_rows(0))};
#else
    return Floats(vcvt_f32_f16(vreinterpret_f16_s16(vdup_n_s16(half(0)))));
#endif
  }

  TIERLINE_INLINE const uint8_t* At(int row) const { return first + row * stride; }
};

// Adds to each lane of `sum` the squares of its two 16-bit values.
TIERLINE_INLINE Ints AddSquares(hn::Vec<decltype(kI16)> values, Ints sum) {
#if TIERLINE_AVX512
  return {_mm512_dpwssd_epi32(sum.raw, values.raw, values.raw)};
#elif TIERLINE_VNNI
  return {_mm256_dpwssd_avx_epi32(sum.raw, values.raw, values.raw)};
#elif HWY_ARCH_X86
  return sum + Ints{_mm256_madd_epi16(values.raw, values.raw)};
#else
  const int16x4_t low = vget_low_s16(values.raw);
  return sum + Ints(vpaddq_s32(vmull_s16(low, low), vmull_high_s16(values.raw, values.raw)));
#endif
}

// As a code range: any int8_t. Other ranges are 0 .. kMaxCode.
inline constexpr int kSignedCodes = -1;

// What Dot adds to each signed code, for the caller to take off again.
#if TIERLINE_VNNI
inline constexpr int kSignedBias = 128;
#else
inline constexpr int kSignedBias = 0;
#endif

// Adds to each lane of `sum` the products of its four codes and four activations (-127 .. 127),
// over kCount vectors.
template <int kMaxCode, size_t kCount>
TIERLINE_INLINE Ints Dot(const std::array<Bytes, kCount>& codes, const std::array<Bytes, kCount>& x,
                         Ints sum) {
#if TIERLINE_VNNI
  Unrolled<kCount>([&](int i) TIERLINE_LAMBDA {
    const Bytes biased = kMaxCode == kSignedCodes ? codes[i] ^ hn::Set(kU8, 0x80) : codes[i];
#if TIERLINE_AVX512
    sum.raw = _mm512_dpbusd_epi32(sum.raw, biased.raw, x[i].raw);
#else
    sum.raw = _mm256_dpbusd_avx_epi32(sum.raw, biased.raw, x[i].raw);
#endif
  });
#elif HWY_ARCH_X86
  // Narrow codes allow several products to be summed in 16 bits before they are widened.
  constexpr size_t kRun = kMaxCode == kSignedCodes ? 1 : INT16_MAX / (2 * 127 * kMaxCode);
  __m256i pairs{};
  Unrolled<kCount>([&](size_t i) TIERLINE_LAMBDA {
    const __m256i product = kMaxCode == kSignedCodes
                                ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes[i].raw),
                                                       _mm256_sign_epi8(x[i].raw, codes[i].raw))
                                : _mm256_maddubs_epi16(codes[i].raw, x[i].raw);
    pairs = i % kRun == 0 ? product : _mm256_add_epi16(pairs, product);
    if ((i + 1) % kRun == 0 || i + 1 == kCount) {
      sum.raw = _mm256_add_epi32(sum.raw, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
  });
#else
  Unrolled<kCount>([&](int i) TIERLINE_LAMBDA {
    const int8x16_t a = vreinterpretq_s8_u8(codes[i].raw);
    const int8x16_t b = vreinterpretq_s8_u8(x[i].raw);
#if defined(__ARM_FEATURE_DOTPROD)
    sum.raw = vdotq_s32(sum.raw, a, b);
#else
    const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b));
    sum.raw = vpadalq_s16(sum.raw, vpaddq_s16(low, vmull_high_s8(a, b)));
#endif
  });
#endif
  return sum;
}

}  // namespace tierline::TIERLINE_ISA
