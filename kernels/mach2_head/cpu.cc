#include "kernels/cpu/row_kernel.h"
#include "kernels/mach2_head/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

struct Decoder : RowDecoder {
  static constexpr int kVectors = 4;
  static constexpr int kBlockBytes = 40;
  static constexpr int kScaleBytes = 2;
  static constexpr int kMaxCode = 31;
  static constexpr int kZero = 16;

  // The 16 codes that start kSkip bytes into each block of `source`.
  template <int kSkip>
  TIERLINE_INLINE static Bytes Spread(Bytes source) {
#if TIERLINE_AVX512
    static constexpr std::array<uint8_t, 16> kFives = {0, 1, 2, 3, 4, 0, 0, 0, 5, 6, 7, 8, 9};
    const Bytes fives =
        hn::TableLookupBytes(source, hn::LoadDup128(kU8, kFives.data()) + hn::Set(kU8, kSkip));
    const __m512i offsets = _mm512_set1_epi64(0x231E19140F0A0500);
    return BitField<0>(Bytes{_mm512_multishift_epi64_epi8(offsets, fives.raw)}, 31);
#else
    // Each 16-bit lane takes two codes, which a multiplication moves to its top.
    static constexpr std::array<uint8_t, 16> kPairs = {0, 1, 1, 2, 2, 3, 3, 4,
                                                       5, 6, 6, 7, 7, 8, 8, 9};
    static constexpr std::array<uint16_t, 8> kToTop = {64, 16, 4, 1, 64, 16, 4, 1};
    const Bytes pairs =
        hn::TableLookupBytes(source, hn::LoadDup128(kU8, kPairs.data()) + hn::Set(kU8, kSkip));
    const Words top = hn::BitCast(kU16, pairs) * hn::LoadDup128(kU16, kToTop.data());
    return hn::BitCast(kU8, (hn::ShiftRight<6>(top) & hn::Set(kU16, 0x1F)) |
                                (hn::ShiftRight<3>(top) & hn::Set(kU16, 0x1F00)));
#endif
  }

  template <int kGroup>
  TIERLINE_INLINE Group<4> Get() const {
    // The last load starts early so as not to read past the tensor.
    return {{Spread<0>(codes.Load(0)), Spread<0>(codes.Load(10)), Spread<0>(codes.Load(20)),
             Spread<6>(codes.Load(24))},
            scales.SpreadHalf(0)};
  }
};

}  // namespace

constexpr CpuKernel kMach2HeadKernel = RowKernel<Decoder>();

}  // namespace tierline::TIERLINE_ISA
