#include <cstddef>

#include "kernels/gpu/codec_kernels.h"
#include "kernels/gyro/codec.h"

namespace tierline::gpu {
namespace {

struct GyroTables {
  std::array<uint16_t, 2048> byte_pairs;
  std::array<uint16_t, 4096> codebook;
};

std::span<const uint8_t> TablesOfAllTypes() {
  static const GyroTables kTables{kGyroBytePairs, kGyroCodebook};
  return {reinterpret_cast<const uint8_t*>(&kTables), sizeof(kTables)};
}

template <class Layout>
struct GyroDecoder : Decoder {
  static constexpr int kBlockGroups = 8;
  static constexpr int kSharedBytes = sizeof(GyroTables::byte_pairs);

  static std::span<const uint8_t> Tables(const Matrix& /*matrix*/) { return TablesOfAllTypes(); }

  TIERLINE_DEVICE Codes Integers(Spot spot) const {
    const auto points = Points(spot);
    Codes codes{{}, HalfAt(Block(spot)) * kGyroUnit};
#pragma unroll
    for (int i = 0; i < 4; ++i) codes.bytes[i] = SharedPairs(points[2 * i], points[2 * i + 1]);
    return codes;
  }

  TIERLINE_DEVICE Floats Exact(Spot spot) const {
    const auto points = Points(spot);
    const float scale = HalfAt(Block(spot));
    return FloatsFrom([&](int i) {
      return scale * HalfAt(tables + offsetof(GyroTables, codebook), 2 * points[i / 2] + i % 2);
    });
  }

 private:
  static constexpr int kGroupSteps = kGroupCols / Layout::kWeights;
  static constexpr int kStepBits = Layout::LowestBit(Layout::kSteps - 2);
  // A group's lowest bit is at most this far into its byte.
  static constexpr int kLead = kGroupSteps * kStepBits % 8;
  static constexpr int kWindowBytes = (kLead + (kGroupSteps - 1) * kStepBits + 15 + 7) / 8;

  TIERLINE_DEVICE const uint8_t* Block(Spot spot, uint32_t offset = 0) const {
    return BlockAt(0, spot, 128, 2 + Layout::kPayloadBytes, offset);
  }

  // The codebook entry of each two weights.
  TIERLINE_DEVICE std::array<uint32_t, 8> Points(Spot spot) const {
    const int last = (spot.part + 1) * kGroupSteps - 1;
    uint64_t window = 0;
#pragma unroll
    for (int nth = 0; nth < kWindowBytes; ++nth)
      window |= uint64_t{LoadAs<uint8_t>(Block(spot, 2 + Layout::WindowByte(last, nth)))}
                << 8 * nth;
    if (kLead != 0) window >>= Layout::LowestBit(last) % 8;
    constexpr int kStepPoints = Layout::kWeights / 2;
    std::array<uint32_t, 8> points;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int shift = (kGroupSteps - 1 - i / kStepPoints) * kStepBits;
      points[i] = GyroPoints(window >> shift & kGyroStateMask)[i % kStepPoints];
    }
    return points;
  }
};

}  // namespace

void AddGyroKernels(CodecTable& table) {
  const std::array codecs = {&kTqk4, &kTqk5, &kTqk6, &kTqk7, &kTq2T, &kTqp5, &kTqp6, &kTqp7};
  const auto kernels =
      ForGyroLayouts([]<class Layout>(Layout) { return KernelsOf<GyroDecoder<Layout>>(); });
  for (size_t i = 0; i < codecs.size(); ++i) table[codecs[i]] = kernels[i];
}

}  // namespace tierline::gpu
