#include "kernels/cpu/mach2_states.h"
#include "kernels/cpu/tile_kernel.h"
#include "kernels/mach2_spine/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

struct Lattice {
  static constexpr int kMaxCode = 2 * kSpineZero;
  static constexpr int kZero = kSpineZero;
  static constexpr int kIndexWords = 0;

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

  TIERLINE_INLINE Tile Decode(const uint8_t* codes, const uint32_t* /*indices*/) const {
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
  static constexpr int kIndexWords = 64;

  // The indices go by pair of states, then by quartet.
  TIERLINE_INLINE static void Stage(const uint8_t* codes, uint32_t* indices) {
    Unrolled<4 * kPasses>([&](auto i) TIERLINE_LAMBDA {
      const Words states = TileStates<8, kTileBytes>::Get<i / 2, i % 2>(codes);
      hn::StoreU(hn::BitCast(kU32, hn::ShiftRight<6>(Scramble(states))), kU32,
                 indices + i % 2 * 32 + i / 2 * kLanes);
    });
  }

  TIERLINE_INLINE Tile Decode(const uint8_t* /*codes*/, const uint32_t* indices) const {
    Tile tile;
    Unrolled<4 * kPasses>([&](size_t i) TIERLINE_LAMBDA {
      tile[i / 4][i % 4] = FromBlocks([&](size_t block) TIERLINE_LAMBDA {
        const size_t row = i / 4 * kLanes + 4 * block;
        return LookUp<2>(tables.code_pairs.data(), indices + i % 2 * 32 + 2 * row + i % 4 / 2);
      });
    });
    return tile;
  }
};

// Seven bits a weight. Even columns keep a byte, because -32 negated makes 65 codes. Of every four
// vectors of odd columns, the last is kept in the spare bits of the other three.
struct Unpacked : Lattice {
  using Lattice::Lattice;
  static constexpr int kTileBytes = 224;
  static constexpr ColumnOrder kColumns = {0, 4, 2, 6, 1, 5, 3, 7, 8, 12, 10, 14, 9, 13, 11, 15};

  TIERLINE_INLINE static void Encode(const Tile& tile, uint8_t* out) {
    Unrolled<kPasses / 2>([&](size_t half) TIERLINE_LAMBDA {
      const auto columns = [&](size_t i, bool odd) TIERLINE_LAMBDA {
        const Words low = hn::BitCast(kU16, tile[2 * half + i / 2][i % 2 * 2]);
        const Words high = hn::BitCast(kU16, tile[2 * half + i / 2][i % 2 * 2 + 1]);
        return odd ? hn::OddEven(hn::BitCast(kU8, high), hn::BitCast(kU8, hn::ShiftRight<8>(low)))
                   : hn::OddEven(hn::BitCast(kU8, hn::ShiftLeft<8>(high)), hn::BitCast(kU8, low));
      };
      Unrolled<7>([&](auto v) TIERLINE_LAMBDA {
        Bytes stored = columns(v / 2, v % 2 == 1);
        if constexpr (v % 2 == 1) stored |= BitField<v - 7>(columns(3, true), 0xC0);
        hn::StoreU(stored, kU8, out + (7 * half + v) * kBytes);
      });
    });
  }

  TIERLINE_INLINE static Tile Decode(const uint8_t* codes, const uint32_t* /*indices*/) {
    Tile tile;
    Unrolled<kPasses / 2>([&](size_t half) TIERLINE_LAMBDA {
      const auto v = MakeArray<7>([&](size_t i) TIERLINE_LAMBDA {
        return hn::LoadU(kU8, codes + (7 * half + i) * kBytes);
      });
      tile[2 * half] = {v[0], BitField<0>(v[1], 63), v[2], BitField<0>(v[3], 63)};
      tile[2 * half + 1] = {v[4], BitField<0>(v[5], 63), v[6],
                            BitField<6>(v[1], 3) | BitField<4>(v[3], 12) | BitField<2>(v[5], 48)};
    });
    return tile;
  }
};

constexpr CpuKernel kKernel = UnpackableTileKernel<Decoder, Unpacked>();

#endif

}  // namespace

constexpr CpuKernel kMach2SpineKernel = kKernel;

}  // namespace tierline::TIERLINE_ISA
