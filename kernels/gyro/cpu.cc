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
  static constexpr int kPayload = Layout::kPayloadBytes;
  static constexpr int kBlockBytes = 2 + kPayload;

  // Four steps take their windows from 16 payload bytes, which start here and may wrap.
  static constexpr int SourceStart(int first_step) {
    const int low =
        std::min(Layout::WindowByte(first_step, 2), Layout::WindowByte(first_step + 3, 0));
    return first_step == 0 ? kPayload - 8 : std::min(low / 8 * 8, kPayload - 16);
  }

  // The hashes of steps kFirst .. kFirst + 3.
  template <int kFirst>
  TIERLINE_INLINE Dwords Hashes() const {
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
        kFirst != 0 ? codes.Load(2 + kStart) : FromBlocks([&](int row) TIERLINE_LAMBDA {
          return LoadAroundRing<8>(codes.At(row) + 2, codes.At(row) + kBlockBytes);
        });
    const Dwords windows =
        hn::BitCast(kU32, hn::TableLookupBytes(source, hn::LoadDup128(kU8, kIndices.data())));
    const Dwords states = windows >> (hn::LoadDup128(kU32, kShifts.data()) ^ hn::Set(kU32, kPhase));
    return (states & hn::Set(kU32, kGyroStateMask)) * hn::Set(kU32, kGyroMultiplier);
  }

  // In each lane, the two points that give four columns of vector kVector.
  template <int kVector>
  TIERLINE_INLINE Dwords Points() const {
    if constexpr (Layout::kWeights == 4) {
      const Dwords hashes = Hashes<4 * kVector>();
      return hn::ShiftRight<21>(hashes) | (hn::ShiftLeft<6>(hashes) & hn::Set(kU32, 2047 << 16));
    } else {
      const Dwords low = hn::ShiftRight<21>(Hashes<8 * kVector>());
      const Dwords high = hn::ShiftRight<21>(Hashes<8 * kVector + 4>());
      return hn::BitCast(kU32, NarrowInBlocks(low, high));
    }
  }

  template <int kGroup>
  TIERLINE_INLINE Group<8> Get() const {
    std::array<std::array<uint32_t, kLanes>, 8> points;
    Unrolled<8>([&](auto v) TIERLINE_LAMBDA { hn::StoreU(Points<v>(), kU32, points[v].data()); });
    KeepInMemory(points);
    Group<8> group{{}, codes.SpreadHalf(0) * hn::Set(kFloat, kGyroUnit)};
    Unrolled<8>([&](int v) TIERLINE_LAMBDA {
      group.codes[v] = FromBlocks([&](size_t row) TIERLINE_LAMBDA {
        return LookUpEight<1>(kGyroBytePairs.data(), &points[v][4 * row]);
      });
    });
    return group;
  }
};

// Blocks are independent and contiguous, so they can stand in for rows here.
template <class Packed>
void Unpack(const Matrix& matrix, int64_t row_begin, int64_t row_end, uint8_t* out) {
  const uint8_t* block = RowData(matrix, 0, row_begin);
  for (int64_t left = (row_end - row_begin) * (matrix.shape.cols / 128); left > 0;) {
    const int count = left >= kBlocks ? kBlocks : 1;
    const Packed decoder{{{block, count == 1 ? 0 : Packed::kBlockBytes}, {}}};
    const Group<8> group = decoder.template Get<0>();
    for (int64_t i = 0; i < count; ++i, --left, block += Packed::kBlockBytes) {
      std::memcpy(out, block, 2);
      out += 2;
      for (const Bytes& vector : group.codes) {
        std::memcpy(out, reinterpret_cast<const uint8_t*>(&vector) + 16 * i, 16);
        out += 16;
      }
    }
  }
}

int64_t UnpackedBytes(const Shape& shape) {
  return shape.rows * (shape.cols / 128) * Unpacked::kBlockBytes;
}

}  // namespace

constexpr GyroKernels kGyroKernels = ForGyroLayouts([]<class Layout>(Layout) {
  CpuKernel kernel = RowKernel<Decoder<Layout>>();
  kernel.unpacked_bytes = UnpackedBytes;
  kernel.unpack = Unpack<Decoder<Layout>>;
  kernel.multiply_unpacked = MultiplyRows<Unpacked>;
  return kernel;
});

}  // namespace tierline::TIERLINE_ISA
