#include <algorithm>

#include "kernels/cpu/row_kernel.h"
#include "kernels/gyro/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

// The unpacked form: the block's scale, then its 128 codebook bytes.
struct Unpacked : ScaledBytes<8> {
  template <int kGroup>
  TIERLINE_INLINE Group<8> Get() const {
    Group<8> group = ScaledBytes::Get<0>();
    group.scale *= hn::Set(kFloat, kGyroUnit);
    return group;
  }
};

template <class Layout>
struct Decoder : RowDecoder {
  static constexpr int kVectors = 8;
  static constexpr int kIndexWords = 8 * kLanes;
  static constexpr int kPayload = Layout::kPayloadBytes;
  static constexpr int kBlockBytes = 2 + kPayload;

  // Four steps take their windows from 16 payload bytes, which start here and may wrap.
  static constexpr int SourceStart(int first_step) {
    const int low =
        std::min(Layout::WindowByte(first_step, 2), Layout::WindowByte(first_step + 3, 0));
    return first_step == 0 ? kPayload - 8 : std::min(low / 8 * 8, kPayload - 16);
  }

  // The states of steps kFirst .. kFirst + 3.
  template <int kFirst>
  TIERLINE_INLINE static Dwords States(const Rows& rows) {
    constexpr int kStart = SourceStart(kFirst);
    static constexpr auto kIndices = [] {
      std::array<uint8_t, 16> indices{};
      for (int i = 0; i < 16; ++i) {
        const int byte = Layout::WindowByte(kFirst + i / 4, std::min(i % 4, 2));
        indices[i] = static_cast<uint8_t>((byte - kStart + kPayload) % kPayload);
      }
      return indices;
    }();
    static_assert(std::ranges::max(kIndices) < 16);
    static constexpr std::array<uint32_t, 4> kShifts = {
        Layout::LowestBit(0) % 8, Layout::LowestBit(1) % 8, Layout::LowestBit(2) % 8,
        Layout::LowestBit(3) % 8};
    constexpr uint32_t kPhase = (Layout::LowestBit(kFirst) - Layout::LowestBit(0)) & 7;

    const Bytes source =
        kFirst != 0 ? rows.Load(2 + kStart) : FromBlocks([&](int row) TIERLINE_LAMBDA {
          return LoadAroundRing<8>(rows.At(row) + 2, rows.At(row) + kBlockBytes);
        });
    const Dwords windows =
        hn::BitCast(kU32, hn::TableLookupBytes(source, hn::LoadDup128(kU8, kIndices.data())));
    const Dwords states = windows >> (hn::LoadDup128(kU32, kShifts.data()) ^ hn::Set(kU32, kPhase));
    return states & hn::Set(kU32, kGyroStateMask);
  }

  // A quad type's state can also index a 128 KiB table of whole steps. That takes half the loads
  // but misses the first-level cache, so mixing the two ways is faster than either.
  TIERLINE_INLINE static constexpr bool IsByState(int vector) {
    return Layout::kWeights == 4 && vector % 4 < 2;
  }

  // Each lane gets the two points that give four columns of a vector, or two states.
  TIERLINE_INLINE static void Stage(const Rows& rows, uint32_t* indices) {
    const Dwords multiplier = hn::Set(kU32, kGyroMultiplier);
    Unrolled<8>([&](auto v) TIERLINE_LAMBDA {
      Dwords pairs;
      if constexpr (Layout::kWeights == 2) {
        pairs = hn::BitCast(
            kU32, NarrowInBlocks(hn::ShiftRight<21>(States<8 * v>(rows) * multiplier),
                                 hn::ShiftRight<21>(States<8 * v + 4>(rows) * multiplier)));
      } else if constexpr (!IsByState(v)) {
        const Dwords hashes = States<4 * v>(rows) * multiplier;
        pairs = hn::ShiftRight<21>(hashes) | (hn::ShiftLeft<6>(hashes) & hn::Set(kU32, 2047 << 16));
      } else if constexpr (v % 2 == 0) {
        pairs = hn::BitCast(kU32, NarrowInBlocks(States<4 * v>(rows), States<4 * v + 4>(rows)));
      } else {
        return;
      }
      hn::StoreU(pairs, kU32, indices + v * kLanes);
    });
  }

  template <int kGroup>
  TIERLINE_INLINE Group<8> Get() const {
    const auto look_up = [&](auto v) TIERLINE_LAMBDA {
      return FromBlocks([&](size_t row) TIERLINE_LAMBDA {
        return IsByState(v) ? LookUp<1>(kGyroByteQuads.data(),
                                        indices + v / 2 * 2 * kLanes + 4 * row + v % 2 * 2)
                            : LookUp<1>(kGyroBytePairs.data(), indices + v * kLanes + 4 * row);
      });
    };
    return {MakeArray<8>(look_up), codes.SpreadHalf(0) * hn::Set(kFloat, kGyroUnit)};
  }
};

// Blocks are independent and contiguous, so they can stand in for rows here.
template <class Packed>
void Unpack(const Matrix& matrix, int64_t row_begin, int64_t row_end, uint8_t* out) {
  const uint8_t* block = RowData(matrix, 0, row_begin);
  for (int64_t left = (row_end - row_begin) * (matrix.shape.cols / 128); left > 0;) {
    const int count = left >= kBlocks ? kBlocks : 1;
    const Rows rows{block, count == 1 ? 0 : Packed::kBlockBytes};
    std::array<uint32_t, Packed::kIndexWords> indices;
    Packed::Stage(rows, indices.data());
    const Group<8> group = Packed{{rows, {}, indices.data()}}.template Get<0>();
    for (int i = 0; i < count; ++i, --left, block += Packed::kBlockBytes) {
      std::memcpy(out, block, 2);
      out += 2;
      for (const Bytes& vector : group.codes) {
        CopyBlock(vector, i, out);
        out += 16;
      }
    }
  }
}

constexpr CpuKernel kUnpackedKernel = RowKernel<Unpacked>();

int64_t UnpackedBytes(const Shape& shape) {
  return shape.rows * (shape.cols / 128) * Unpacked::kBlockBytes;
}

}  // namespace

constexpr GyroKernels kGyroKernels = ForGyroLayouts([]<class Layout>(Layout) {
  CpuKernel kernel = RowKernel<Decoder<Layout>>();
  kernel.unpacked_bytes = UnpackedBytes;
  kernel.unpack = Unpack<Decoder<Layout>>;
  kernel.unpacked = &kUnpackedKernel;
  return kernel;
});

}  // namespace tierline::TIERLINE_ISA
