#include "kernels/cpu/mach2_states.h"
#include "kernels/cpu/tile_kernel.h"
#include "kernels/mach2_spine/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

struct Lattice {
  static constexpr int kMaxCode = 2 * kSpineZero;
  static constexpr int kZero = kSpineZero;

  explicit Lattice(const Matrix& matrix)
      : tables(*static_cast<const SpineTables*>(matrix.tables)) {}

  static float TileScale(int64_t /*band*/, int64_t /*tile*/) { return 1; }
  float Unit() const { return tables.step; }

  const SpineTables& tables;
};

TIERLINE_INLINE Words Scramble(Words states) { return states * (states + hn::Set(kU16, 1)); }

#if TIERLINE_AVX512

// The table fits in 16 registers.
class Decoder : public Lattice {
 public:
  static constexpr int kTileBytes = kSpineTileBytes;
  static constexpr const ColumnOrder& kColumns = kEvenThenOdd;

  explicit Decoder(const Matrix& matrix) : Lattice(matrix) {
    Unrolled<16>([&](size_t i) TIERLINE_LAMBDA {
      planes_[i] = hn::LoadU(kU8, &tables.code_planes[i / 8][i % 8 * 64]);
    });
  }

  TIERLINE_INLINE Tile Decode(const uint8_t* codes) const {
    Tile tile;
    Unrolled<2>([&](auto half) TIERLINE_LAMBDA {
      constexpr __mmask64 kOddBytes = 0xAAAAAAAAAAAAAAAA;
      const Words even = Scramble(States<4 * half>(codes));
      const Words odd = Scramble(States<4 * half + 1>(codes));
      // Bits 6 to 13, and 8 to 15, of each of the 64 scrambled states.
      const __m512i index =
          _mm512_mask_blend_epi8(kOddBytes, hn::ShiftRight<6>(even).raw, hn::ShiftLeft<2>(odd).raw);
      const __m512i top = _mm512_mask_blend_epi8(kOddBytes, hn::ShiftRight<8>(even).raw, odd.raw);
      const __mmask64 bit13 = _mm512_movepi8_mask(index);
      const __mmask64 bit14 = _mm512_test_epi8_mask(top, _mm512_set1_epi8(0x40));
      const auto look_up = [&](size_t plane) TIERLINE_LAMBDA {
        const auto quarter = [&](size_t q) TIERLINE_LAMBDA {
          return _mm512_permutex2var_epi8(planes_[8 * plane + 2 * q].raw, index,
                                          planes_[8 * plane + 2 * q + 1].raw);
        };
        return _mm512_mask_blend_epi8(bit14, _mm512_mask_blend_epi8(bit13, quarter(0), quarter(1)),
                                      _mm512_mask_blend_epi8(bit13, quarter(2), quarter(3)));
      };
      const __m512i first = look_up(0);
      tile[0][2 * half] = {_mm512_mask_sub_epi8(first, _mm512_movepi8_mask(top),
                                                _mm512_set1_epi8(2 * kZero), first)};
      tile[0][2 * half + 1] = {look_up(1)};
    });
    return tile;
  }

 private:
  // States kFirst and kFirst + 2 of every row.
  template <int kFirst>
  TIERLINE_INLINE static Words States(const uint8_t* codes) {
    static constexpr auto kIndices = [] {
      std::array<uint8_t, 64> indices{};
      for (int i = 0; i < 64; ++i) {
        const int state = i / 4 * 8 + kFirst + (i & 2);
        indices[i] = static_cast<uint8_t>((state + 1 - i % 2) % kTileBytes ^ 1);
      }
      return indices;
    }();
    return {_mm512_permutex2var_epi8(_mm512_loadu_si512(codes), _mm512_loadu_si512(kIndices.data()),
                                     _mm512_loadu_si512(codes + 64))};
  }

  std::array<Bytes, 16> planes_;
};

constexpr CpuKernel kKernel = TileKernel<Decoder>();

#else

struct Decoder : Lattice {
  using Lattice::Lattice;
  static constexpr int kTileBytes = kSpineTileBytes;
  static constexpr const ColumnOrder& kColumns = kInOrder;

  TIERLINE_INLINE Tile Decode(const uint8_t* codes) const {
    std::array<std::array<uint32_t, 32>, 2> indices;  // By pair, then by quartet.
    Unrolled<4 * kPasses>([&](auto i) TIERLINE_LAMBDA {
      const Words states = TileStates<8, kTileBytes>::Get<i / 2, i % 2>(codes);
      hn::StoreU(hn::BitCast(kU32, hn::ShiftRight<6>(Scramble(states))), kU32,
                 &indices[i % 2][i / 2 * kLanes]);
    });
    KeepInMemory(indices);
    Tile tile;
    Unrolled<4 * kPasses>([&](size_t i) TIERLINE_LAMBDA {
      tile[i / 4][i % 4] = FromBlocks([&](size_t block) TIERLINE_LAMBDA {
        const size_t row = i / 4 * kLanes + 4 * block;
        return LookUpEight<2>(tables.code_pairs.data(), &indices[i % 2][2 * row + i % 4 / 2]);
      });
    });
    return tile;
  }
};

// 6.5 bits a weight. Each pass stores three vectors of six-bit codes, whose spare bits hold the
// fourth. A seventh bit, which only the even columns need (for -32 negated), follows at the end.
struct Unpacked : Lattice {
  using Lattice::Lattice;
  static constexpr int kTopBits = 192;
  static constexpr int kTileBytes = kTopBits + 16;
  static constexpr hn::Rebind<uint8_t, hn::DFromV<Words> > kHalfTag{};

  TIERLINE_INLINE static void Encode(const Tile& tile, uint8_t* out) {
    Unrolled<3 * kPasses>([&](auto i) TIERLINE_LAMBDA {
      const Quads& quads = tile[i / 3];
      hn::StoreU(BitField<0>(quads[i % 3], 63) | BitField<i % 3 * 2 - 6>(quads[3], 0xC0), kU8,
                 out + i * kBytes);
    });
    Unrolled<kPasses / 2>([&](size_t half) TIERLINE_LAMBDA {
      Bytes top = hn::Zero(kU8);
      Unrolled<8>([&](auto bit) TIERLINE_LAMBDA {
        top |= BitField<6 - bit>(tile[2 * half + bit / 4][bit % 4], 1 << bit);
      });
      hn::StoreU(hn::TruncateTo(kHalfTag, hn::BitCast(kU16, top)), kHalfTag,
                 out + kTopBits + half * kBytes / 2);
    });
  }

  TIERLINE_INLINE static Tile Decode(const uint8_t* codes) {
    Tile tile;
    Unrolled<4 * kPasses>([&](auto i) TIERLINE_LAMBDA {
      const auto stored = [&](int64_t v) TIERLINE_LAMBDA {
        return hn::LoadU(kU8, codes + (i / 4 * 3 + v) * kBytes);
      };
      const Bytes low = i % 4 < 3 ? BitField<0>(stored(i % 4), 63)
                                  : BitField<6>(stored(0), 3) | BitField<4>(stored(1), 12) |
                                        BitField<2>(stored(2), 48);
      const Words top =
          hn::PromoteTo(kU16, hn::LoadU(kHalfTag, codes + kTopBits + i / 8 * kBytes / 2));
      tile[i / 4][i % 4] = low | BitField<i % 8 - 6>(hn::BitCast(kU8, top), 64);
    });
    return tile;
  }
};

constexpr CpuKernel kKernel = UnpackableTileKernel<Decoder, Unpacked>();

#endif

}  // namespace

const CpuKernel kMach2SpineKernel = kKernel;

}  // namespace tierline::TIERLINE_ISA
