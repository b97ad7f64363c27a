#include "kernels/cpu/mach2_states.h"
#include "kernels/cpu/tile_kernel.h"
#include "kernels/mach2_experts/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

class ExpertScales {
 public:
  static constexpr int kMaxCode = 15;
  static constexpr int kZero = 8;
  static constexpr int kIndexWords = 0;
  static constexpr const ColumnOrder& kColumns = kEvenThenOdd;

  explicit ExpertScales(const Matrix& matrix)
      : waves_(matrix.parts[kExpertWaves]),
        bands_(matrix.shape.rows / 16),
        tiles_(matrix.shape.cols / 16),
        unit_(RateTables(matrix).unit) {}

  TIERLINE_INLINE float TileScale(int64_t band, int64_t tile) const {
    return LoadAs<float>(waves_, WaveIndex(bands_, tiles_, band + tile));
  }
  float Unit() const { return unit_; }

 private:
  const uint8_t* waves_;
  int64_t bands_;
  int64_t tiles_;
  float unit_;
};

template <int kRate>
class HashDecoder : public ExpertScales {
 public:
  static constexpr int kTileBytes = 8 * kRate;

  explicit HashDecoder(const Matrix& matrix) : HashDecoder(matrix, RateTables(matrix).hash) {}

  TIERLINE_INLINE Tile Decode(const uint8_t* codes, const uint32_t* /*indices*/) const {
    Tile tile;
    Unrolled<2 * kPasses>([&](auto i) TIERLINE_LAMBDA {
      const Words states = TileStates<kRate, kTileBytes>::template Get<i / 2, i % 2>(codes);
      const Bytes hash = hn::BitCast(kU8, hn::MulHigh(states, low_) + states * high_);
      tile[i / 2][i % 2 * 2] = Level<0>(hash);
      tile[i / 2][i % 2 * 2 + 1] = Level<4>(hash);
    });
    return tile;
  }

 private:
  HashDecoder(const Matrix& matrix, const StateHash& hash)
      : ExpertScales(matrix),
        low_(hn::Set(kU16, static_cast<uint16_t>(hash.multiplier))),
        high_(hn::Set(kU16, static_cast<uint16_t>(hash.multiplier >> 16))),
        levels_(hn::LoadDup128(kU8, hash.levels.data())) {}

  template <int kShift>
  TIERLINE_INLINE Bytes Level(Bytes hash) const {
#if TIERLINE_AVX512
    // With the levels in every block, the bits above the nibble need no mask.
    return {
        _mm512_permutexvar_epi8(hn::ShiftRight<kShift>(hn::BitCast(kU16, hash)).raw, levels_.raw)};
#else
    return hn::TableLookupBytes(levels_, BitField<kShift>(hash, 15));
#endif
  }

  Words low_;
  Words high_;
  Bytes levels_;
};

// entries(2 * pass + pair) gives the table entries of a pair of states in each row.
template <class Entries>
TIERLINE_INLINE Tile FromEntries(Entries entries) {
  Tile tile;
  Unrolled<2 * kPasses>([&](size_t i) TIERLINE_LAMBDA {
    const Bytes nibbles = entries(i);
    tile[i / 2][i % 2 * 2] = BitField<0>(nibbles, 15);
    tile[i / 2][i % 2 * 2 + 1] = BitField<4>(nibbles, 15);
  });
  return tile;
}

template <int kRate>
class TableDecoder : public ExpertScales {
 public:
  static constexpr int kTileBytes = 8 * kRate;
  static constexpr int kIndexWords = 32;

  explicit TableDecoder(const Matrix& matrix)
      : ExpertScales(matrix), table_(RateTables(matrix).states.data()) {}

  TIERLINE_INLINE static void Stage(const uint8_t* codes, uint32_t* states) {
    Unrolled<2 * kPasses>([&](auto i) TIERLINE_LAMBDA {
      const Words pairs = TileStates<kRate, kTileBytes>::template Get<i / 2, i % 2>(codes);
      hn::StoreU(hn::BitCast(kU32, pairs), kU32, states + i * kLanes);
    });
  }

  TIERLINE_INLINE Tile Decode(const uint8_t* /*codes*/, const uint32_t* states) const {
    return FromEntries([&](size_t i) TIERLINE_LAMBDA {
      return FromBlocks([&](size_t block) TIERLINE_LAMBDA {
        return LookUp<1>(table_, states + i * kLanes + 4 * block);
      });
    });
  }

 private:
  const uint16_t* table_;
};

// The unpacked form: the table's entries themselves.
struct Nibbles : ExpertScales {
  using ExpertScales::ExpertScales;
  static constexpr int kTileBytes = 128;

  TIERLINE_INLINE static void Encode(const Tile& tile, uint8_t* out) {
    Unrolled<2 * kPasses>([&](size_t i) TIERLINE_LAMBDA {
      const Bytes odd = BitField<-4>(tile[i / 2][i % 2 * 2 + 1], 0xF0);
      hn::StoreU(tile[i / 2][i % 2 * 2] | odd, kU8, out + i * kBytes);
    });
  }

  TIERLINE_INLINE static Tile Decode(const uint8_t* codes, const uint32_t* /*indices*/) {
    return FromEntries([&](size_t i)
                           TIERLINE_LAMBDA { return hn::LoadU(kU8, codes + i * kBytes); });
  }
};

template <int kRate>
constexpr CpuKernel kTableKernel = UnpackableTileKernel<TableDecoder<kRate>, Nibbles>();

}  // namespace

constexpr KernelsByRate kHashedExpertKernels = {
    TileKernel<HashDecoder<4>>(), TileKernel<HashDecoder<5>>(), TileKernel<HashDecoder<6>>(),
    TileKernel<HashDecoder<7>>(), TileKernel<HashDecoder<8>>()};
constexpr KernelsByRate kTableExpertKernels = {kTableKernel<4>, kTableKernel<5>, kTableKernel<6>,
                                               kTableKernel<7>, kTableKernel<8>};

}  // namespace tierline::TIERLINE_ISA
