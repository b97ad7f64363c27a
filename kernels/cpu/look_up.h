// Table look-ups for codecs whose table is too large for registers.
//
// Single loads beat the gather instructions. Their indices are worked out by vectors and stored one
// step early, so that the look-ups never wait for them.
#pragma once

#include "kernels/cpu/simd.h"

namespace tierline::TIERLINE_ISA {

// The table entries, of 16 or 32 bits, that fill a block. Each value, kStride from the last, holds
// two indices: one load and a shift cost less than two loads.
template <int kStride, class Entry>
TIERLINE_INLINE Block LookUp(const Entry* table, const uint32_t* index_pairs) {
  auto entries = hn::Zero(hn::Full128<Entry>());
  Unrolled<8 / sizeof(Entry)>([&](auto i) TIERLINE_LAMBDA {
    uint64_t pair = index_pairs[ptrdiff_t{i} * kStride];
    asm("" : "+r"(pair));
    Unrolled<2>([&](auto half) TIERLINE_LAMBDA {
      constexpr int kLane = 2 * decltype(i)::value + half;
      const Entry* entry = table + (half == 0 ? pair & 0xFFFF : pair >> 16);
#if HWY_ARCH_X86
      entries.raw = sizeof(Entry) == 2 ? _mm_insert_epi16(entries.raw, *entry, kLane)
                                       : _mm_insert_epi32(entries.raw, *entry, kLane % 4);
#else
      if constexpr (sizeof(Entry) == 2) {
        entries.raw = vld1q_lane_u16(entry, entries.raw, kLane);
      } else {
        entries.raw = vld1q_lane_u32(entry, entries.raw, kLane);
      }
#endif
    });
  });
  return hn::BitCast(kBlockTag, entries);
}

// Holds the indices of the current step and the next. Does nothing for a decoder without any.
template <class Decoder>
class IndexPipeline {
 public:
  // codes(step) is what Decoder::Stage takes.
  template <class Codes>
  TIERLINE_INLINE const uint32_t* Advance(int64_t step, int64_t steps, Codes codes) {
    if constexpr (Decoder::kIndexWords == 0) {
      return nullptr;
    } else {
      for (int64_t next = step == 0 ? 0 : step + 1; next <= step + 1 && next < steps; ++next) {
        Decoder::Stage(codes(next), words_[next % 2].data());
      }
      return words_[step % 2].data();
    }
  }

 private:
  alignas(kBytes) std::array<std::array<uint32_t, Decoder::kIndexWords>, 2> words_;
};

}  // namespace tierline::TIERLINE_ISA
