// Every tensor type and codec that Tierline knows.
#include <array>

#include "kernels/codec.h"
#include "kernels/ggml/codec.h"
#include "kernels/gyro/codec.h"
#include "kernels/mach2_embedding/codec.h"
#include "kernels/mach2_experts/codec.h"
#include "kernels/mach2_head/codec.h"
#include "kernels/mach2_spine/codec.h"
#include "kernels/plain/codec.h"
#include "kernels/q4g128/codec.h"
#include "kernels/random.h"

namespace tierline {
namespace {

constexpr std::array kWithKernels = {
    &kF32,   &kF16,    &kBf16,         &kQ80,        &kQ5K,       &kQ6K,
    &kIq4Nl, &kQ4G128, &kMach2Experts, &kMach2Spine, &kMach2Head, &kMach2Embedding,
    &kTqk4,  &kTqk5,   &kTqk6,         &kTqk7,       &kTq2T,      &kTqp5,
    &kTqp6,  &kTqp7,
};

// Name, GGUF id, weights per block, bytes per block. Hosts lease these for their own kernels.
constexpr auto kLeaseOnly = std::to_array<Codec>({
    {.name = "Q4_0",
     .gguf_type = 2,
     .block_cols = 32,
     .block_bytes = 18,
     .settle = SettleBlockScales<18, 5>},
    {"Q4_1", 3, 32, 20},
    {"Q5_0", 6, 32, 22},
    {"Q5_1", 7, 32, 24},
    {"Q8_1", 9, 32, 36},
    {"Q2_K", 10, 256, 84},
    {"Q3_K", 11, 256, 110},
    {"Q4_K", 12, 256, 144},
    {"Q8_K", 15, 256, 292},
    {"IQ2_XXS", 16, 256, 66},
    {"IQ2_XS", 17, 256, 74},
    {"IQ3_XXS", 18, 256, 98},
    {"IQ1_S", 19, 256, 50},
    {"IQ3_S", 21, 256, 110},
    {"IQ2_S", 22, 256, 82},
    {"IQ4_XS", 23, 256, 136},
    {"I8", 24, 1, 1},
    {"I16", 25, 1, 2},
    {"I32", 26, 1, 4},
    {"I64", 27, 1, 8},
    {"F64", 28, 1, 8},
    {"IQ1_M", 29, 256, 56},
    {"TQ1_0", 34, 256, 54},
    {"TQ2_0", 35, 256, 66},
    {"MXFP4", 39, 32, 17},
    {"NVFP4", 40, 64, 36},
    {"Q1_0", 41, 128, 18},
    {"Q2_0", 42, 64, 18},
    {"BOOL", -1, 1, 1},
    {"U8", -1, 1, 1},
    {"U16", -1, 1, 2},
    {"U32", -1, 1, 4},
    {"U64", -1, 1, 8},
    {"F8_E4M3", -1, 1, 1},
    {"F8_E5M2", -1, 1, 1},
    {"F8_E8M0", -1, 1, 1},
});

constexpr auto kAll = [] {
  std::array<const Codec*, kWithKernels.size() + kLeaseOnly.size()> all{};
  size_t count = 0;
  for (const Codec* codec : kWithKernels) all[count++] = codec;
  for (const Codec& codec : kLeaseOnly) all[count++] = &codec;
  return all;
}();

}  // namespace

std::span<const Codec* const> AllCodecs() { return kAll; }

}  // namespace tierline
