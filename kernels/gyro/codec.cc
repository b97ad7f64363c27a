#include "kernels/gyro/codec.h"

#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {

constexpr std::array<uint16_t, 4096> kGyroCodebook = {
#include "kernels/gyro/codebook.inc"
};

constexpr std::array<uint16_t, 2048> kGyroBytePairs = [] {
  std::array<uint16_t, 2048> pairs{};
  for (size_t i = 0; i < kGyroCodebook.size(); ++i) {
    const int rounded = static_cast<int>(HalfToFloat(kGyroCodebook[i]) / kGyroUnit + 256.5);
    pairs[i / 2] |= static_cast<uint16_t>((rounded & 0xFF) << i % 2 * 8);
  }
  return pairs;
}();

constexpr std::array<uint32_t, 32768> kGyroByteQuads = [] {
  std::array<uint32_t, 32768> quads{};
  for (uint32_t state = 0; state < quads.size(); ++state) {
    const auto [first, second] = GyroPoints(state);
    quads[state] = kGyroBytePairs[first] | uint32_t{kGyroBytePairs[second]} << 16;
  }
  return quads;
}();

namespace {

constexpr auto kValues = [] {
  std::array<float, 4096> values{};
  for (size_t i = 0; i < values.size(); ++i) values[i] = HalfToFloat(kGyroCodebook[i]);
  return values;
}();

template <class Layout>
void DecodeBlock(const uint8_t* block, float* out) {
  const float scale = LoadHalf(block);
#pragma GCC unroll 64
  for (int step = 0; step < Layout::kSteps; ++step) {
    uint32_t window = 0;
    for (int nth = 0; nth < 3; ++nth)
      window |= uint32_t{block[2 + Layout::WindowByte(step, nth)]} << 8 * nth;
    const auto points = GyroPoints(window >> Layout::LowestBit(step) % 8 & kGyroStateMask);
    for (int i = 0; i < Layout::kWeights; ++i) *out++ = scale * kValues[2 * points[i / 2] + i % 2];
  }
}

template <size_t kIndex>
constexpr Codec GyroCodec(std::string_view name, int gguf_type) {
  return ForGyroLayouts([&]<class Layout>(Layout) {
    return Codec{.name = name,
                 .gguf_type = gguf_type,
                 .block_cols = 128,
                 .block_bytes = 2 + Layout::kPayloadBytes,
                 .required_key = "agention.trellis.state_bits",
                 .required_value = 15,
                 .decode_row = DecodeBlocks<DecodeBlock<Layout>>,
                 .kernel =
                     [](const Matrix& /*matrix*/, Isa isa) {
                       const GyroKernels* kernels = ForIsa(kGyroKernelsPerIsa, isa);
                       return kernels != nullptr ? &(*kernels)[kIndex] : nullptr;
                     },
                 .on_gpu = true,
                 .settle = SettleBlockScales<2 + Layout::kPayloadBytes, 1>};
  })[kIndex];
}

}  // namespace

constexpr Codec kTqk4 = GyroCodec<0>("TQK4", 151);
constexpr Codec kTqk5 = GyroCodec<1>("TQK5", 150);
constexpr Codec kTqk6 = GyroCodec<2>("TQK6", 145);
constexpr Codec kTqk7 = GyroCodec<3>("TQK7", 146);
constexpr Codec kTq2T = GyroCodec<4>("TQ2_T", 144);
constexpr Codec kTqp5 = GyroCodec<5>("TQP5", 147);
constexpr Codec kTqp6 = GyroCodec<6>("TQP6", 148);
constexpr Codec kTqp7 = GyroCodec<7>("TQP7", 149);

}  // namespace tierline
