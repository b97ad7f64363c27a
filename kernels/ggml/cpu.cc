#include "kernels/cpu/row_kernel.h"
#include "kernels/ggml/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

struct Iq4Nl : RowDecoder {
  static constexpr int kVectors = 2;
  static constexpr int kBlockBytes = 18;

  template <int kGroup>
  TIERLINE_INLINE Group<2> Get() const {
    const Bytes levels = hn::BitCast(kU8, hn::LoadDup128(kI8, kIq4Levels.data()));
    const Bytes nibbles = codes.Load(2);
    return {{hn::TableLookupBytes(levels, BitField<0>(nibbles, 15)),
             hn::TableLookupBytes(levels, BitField<4>(nibbles, 15))},
            codes.SpreadHalf(0)};
  }
};

// Bytes kFirst .. kFirst + 3 of each block, as signed numbers times `scale`.
template <int kFirst>
TIERLINE_INLINE Floats FourFactors(Bytes bytes, Floats scale) {
  const Dwords lane = hn::Iota(kU32, 0) & hn::Set(kU32, 3);
  const Bytes to_top = hn::BitCast(kU8, hn::ShiftLeft<24>(lane + hn::Set(kU32, kFirst)));
  const Ints factors = hn::ShiftRight<24>(hn::BitCast(kI32, hn::TableLookupBytes(bytes, to_top)));
  return hn::ConvertTo(kFloat, factors) * scale;
}

struct Q5K : RowDecoder {
  using L = Q5KLayout;
  static constexpr int kVectors = 2;
  static constexpr int kGroups = 8;
  static constexpr int kBlockBytes = L::kEnd;
  static constexpr int kMaxCode = 31;
  static constexpr int kZero = 0;
  static constexpr bool kHasMin = true;

  // Scales of groups 0 to 3 and 4 to 7, then their minimums.
  TIERLINE_INLINE std::array<Floats, 4> Factors() const {
    const Bytes header = codes.Load(0);
    const Bytes last = hn::BitCast(kU8, hn::Broadcast<3>(hn::BitCast(kU32, header)));
    const Bytes early = BitField<0>(header, 63);
    const Bytes late_top = BitField<2>(header, 0x30);
    const Floats scale = codes.SpreadHalf(L::kScale);
    const Floats min = codes.SpreadHalf(L::kMinScale);
    return {FourFactors<4>(early, scale), FourFactors<4>(late_top | BitField<0>(last, 15), scale),
            FourFactors<8>(early, min), FourFactors<8>(late_top | BitField<4>(last, 15), min)};
  }

  template <int kGroup>
  TIERLINE_INLINE Group<2> Get() const {
    const auto half = [&](int v) TIERLINE_LAMBDA {
      return BitField<kGroup % 2 * 4>(codes.Load(L::kLow + kGroup / 2 * 32 + 16 * v), 15) |
             BitField<kGroup - 4>(high[v], 16);
    };
    return {{half(0), half(1)},
            hn::Broadcast<kGroup % 4>(factors[kGroup / 4]),
            hn::Broadcast<kGroup % 4>(factors[2 + kGroup / 4])};
  }

  std::array<Floats, 4> factors = Factors();
  std::array<Bytes, 2> high = {codes.Load(L::kHigh), codes.Load(L::kHigh + 16)};
};

struct Q6K : RowDecoder {
  using L = Q6KLayout;
  static constexpr int kVectors = 1;
  static constexpr int kGroups = 16;
  static constexpr int kBlockBytes = L::kEnd;
  static constexpr int kMaxCode = 63;
  static constexpr int kZero = 32;

  TIERLINE_INLINE std::array<Floats, 4> Factors() const {
    const Bytes bytes = codes.Load(L::kFactors);
    const Floats scale = codes.SpreadHalf(L::kScale);
    return {FourFactors<0>(bytes, scale), FourFactors<4>(bytes, scale),
            FourFactors<8>(bytes, scale), FourFactors<12>(bytes, scale)};
  }

  template <int kGroup>
  TIERLINE_INLINE Group<1> Get() const {
    const Bytes low = codes.Load(L::kLow + kGroup / 8 * 64 + kGroup % 4 * 16);
    const Bytes high = codes.Load(L::kHigh + kGroup / 8 * 32 + kGroup % 2 * 16);
    return {{BitField<kGroup / 4 % 2 * 4>(low, 15) | BitField<kGroup / 2 % 4 * 2 - 4>(high, 0x30)},
            hn::Broadcast<kGroup % 4>(factors[kGroup / 4])};
  }

  std::array<Floats, 4> factors = Factors();
};

}  // namespace

constexpr CpuKernel kQ80Kernel = RowKernel<ScaledBytes<2>>();
constexpr CpuKernel kIq4NlKernel = RowKernel<Iq4Nl>();
constexpr CpuKernel kQ5KKernel = RowKernel<Q5K>();
constexpr CpuKernel kQ6KKernel = RowKernel<Q6K>();

}  // namespace tierline::TIERLINE_ISA
