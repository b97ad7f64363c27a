#include "kernels/ggml/codec.h"

#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {
namespace {

void DecodeQ80(const uint8_t* block, float* out) {
  const float scale = LoadHalf(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(LoadAs<int8_t>(block + 2, i));
}

void DecodeIq4Nl(const uint8_t* block, float* out) {
  const float scale = LoadHalf(block);
  for (int i = 0; i < 32; ++i) {
    out[i] = scale * static_cast<float>(kIq4Levels[block[2 + i % 16] >> (i / 16 * 4) & 15]);
  }
}

void DecodeQ5K(const uint8_t* block, float* out) {
  using L = Q5KLayout;
  for (int group = 0; group < 8; ++group) {
    const float scale = LoadHalf(block + L::kScale) * L::Factor(block, group, 0);
    const float min = LoadHalf(block + L::kMinScale) * L::Factor(block, group, 1);
    for (int i = 0; i < 32; ++i) {
      const int low = block[L::LowByte(group) + i] >> L::LowShift(group) & 15;
      const int high = block[L::kHigh + i] >> group & 1;
      out[32 * group + i] = scale * static_cast<float>(low | high << 4) - min;
    }
  }
}

void DecodeQ6K(const uint8_t* block, float* out) {
  using L = Q6KLayout;
  const float scale = LoadHalf(block + L::kScale);
  for (int group = 0; group < 16; ++group) {
    const float factor = scale * static_cast<float>(LoadAs<int8_t>(block + L::kFactors, group));
    for (int i = 0; i < 16; ++i) {
      const int low = block[L::LowByte(group) + i] >> L::LowShift(group) & 15;
      const int high = block[L::HighByte(group) + i] >> L::HighShift(group) & 3;
      out[16 * group + i] = factor * static_cast<float>((low | high << 4) - 32);
    }
  }
}

void SettleQ5K(int /*part*/, float size, std::span<uint8_t> bytes) {
  Settle(bytes.subspan(Q5KLayout::kScale), {Number::kHalf, Q5KLayout::kEnd, size / 550});
  Settle(bytes.subspan(Q5KLayout::kMinScale), {Number::kHalf, Q5KLayout::kEnd, size * 15.5F / 550});
}

}  // namespace

const Codec kQ80{.name = "Q8_0",
                 .gguf_type = 8,
                 .block_cols = 32,
                 .block_bytes = 34,
                 .decode_row = DecodeBlocks<DecodeQ80>,
                 .kernel = KernelFrom<kQ80KernelPerIsa>,
                 .on_gpu = true,
                 .settle = SettleBlockScales<34, 74>};
const Codec kIq4Nl{.name = "IQ4_NL",
                   .gguf_type = 20,
                   .block_cols = 32,
                   .block_bytes = 18,
                   .decode_row = DecodeBlocks<DecodeIq4Nl>,
                   .kernel = KernelFrom<kIq4NlKernelPerIsa>,
                   .on_gpu = true,
                   .settle = SettleBlockScales<18, 67>};
const Codec kQ5K{.name = "Q5_K",
                 .gguf_type = 13,
                 .block_cols = 256,
                 .block_bytes = Q5KLayout::kEnd,
                 .decode_row = DecodeBlocks<DecodeQ5K>,
                 .kernel = KernelFrom<kQ5KKernelPerIsa>,
                 .on_gpu = true,
                 .settle = SettleQ5K};
const Codec kQ6K{.name = "Q6_K",
                 .gguf_type = 14,
                 .block_cols = 256,
                 .block_bytes = Q6KLayout::kEnd,
                 .decode_row = DecodeBlocks<DecodeQ6K>,
                 .kernel = KernelFrom<kQ6KKernelPerIsa>,
                 .on_gpu = true,
                 .settle = SettleBlockScales<Q6KLayout::kEnd, 1370, Q6KLayout::kScale>};

}  // namespace tierline
