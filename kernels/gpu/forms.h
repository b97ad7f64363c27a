// The two forms of activations, as the row and tile kernels use them.
#pragma once

#include "kernels/gpu/decoder.h"

namespace tierline::gpu {

// A group of weights or of inputs. For integers, `scales` is a scale and then the weights' minimum
// or the sum of the inputs' bytes.
template <class Quad>
struct Group {
  std::array<Quad, 4> quads;
  float2 scales;
};

TIERLINE_DEVICE int GroupsOf(int cols) { return (cols + kGroupCols - 1) / kGroupCols; }

// An input is every group's bytes, and then every group's scales.
struct IntegerForm {
  using Quad = uint32_t;
  static constexpr bool kUsesShared = true;

  TIERLINE_DEVICE static void StoreInput(const Floats& values, uint8_t* input, int groups,
                                         int group) {
    // Compared as integers, a NaN is the largest, and so spreads to the outputs.
    uint32_t largest = 0;
    const auto each_value = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        visit(i, 0, values[i].x);
        visit(i, 1, values[i].y);
        visit(i, 2, values[i].z);
        visit(i, 3, values[i].w);
      }
    };
    each_value(
        [&](int, int, float value) { largest = max(largest, __float_as_uint(fabsf(value))); });
    const float size = __uint_as_float(largest);
    const float inverse = size > 1e-36F ? 127 / size : 0;
    Bytes bytes{};
    int sum = 0;
    each_value([&](int quad, int nth, float value) {
      const int byte = __float2int_rn(value * inverse);
      bytes[quad] |= static_cast<uint32_t>(byte & 0xFF) << 8 * nth;
      sum += byte;
    });
    reinterpret_cast<uint4*>(input)[group] = {bytes[0], bytes[1], bytes[2], bytes[3]};
    reinterpret_cast<float2*>(input + 16 * groups)[group] = {size / 127, static_cast<float>(sum)};
  }

  TIERLINE_DEVICE static Group<Quad> Input(const uint8_t* input, uint32_t groups, uint32_t group) {
    return {AlignedBytesAt(Opaque(input) + uint64_t{16} * group),
            LoadAs<float2>(Opaque(input + 16 * groups), group)};
  }

  template <class D>
  TIERLINE_DEVICE static Group<Quad> Weights(const D& decoder, Spot spot) {
    const Codes codes = decoder.Integers(spot);
    return {codes.bytes, {codes.scale, codes.min}};
  }

  TIERLINE_DEVICE static float Dot(const Bytes& weights, const Bytes& input) {
    int sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sum = __dp4a(static_cast<int>(weights[i]), static_cast<int>(input[i]), sum);
    return static_cast<float>(sum);
  }

  template <class D>
  TIERLINE_DEVICE static std::array<float, 4> TileDots(Quad upper, Quad lower, Quad input) {
    const auto sums = MultiplyByteTile(upper, lower, input);
    return {static_cast<float>(sums[0]), static_cast<float>(sums[1]), static_cast<float>(sums[2]),
            static_cast<float>(sums[3])};
  }

  template <class D>
  TIERLINE_DEVICE static float Add(float sum, float dot, float2 weights, float2 input) {
    if constexpr (D::kZero != 0) dot = fmaf(-float{D::kZero}, input.y, dot);
    if constexpr (D::kHasMin) sum = fmaf(-weights.y * input.x, input.y, sum);
    return fmaf(weights.x * input.x, dot, sum);
  }
};

// An input is every group's first quad, then every second one and so on, so that neighbouring
// threads read neighbouring bytes.
struct FloatForm {
  using Quad = float4;
  static constexpr bool kUsesShared = false;

  TIERLINE_DEVICE static void StoreInput(const Floats& values, uint8_t* input, int groups,
                                         int group) {
#pragma unroll
    for (int i = 0; i < 4; ++i) reinterpret_cast<float4*>(input)[i * groups + group] = values[i];
  }

  TIERLINE_DEVICE static Group<Quad> Input(const uint8_t* input, uint32_t groups, uint32_t group) {
    Group<Quad> loaded{};
#pragma unroll
    for (int i = 0; i < 4; ++i) loaded.quads[i] = LoadAs<float4>(input, i * groups + group);
    return loaded;
  }

  template <class D>
  TIERLINE_DEVICE static Group<Quad> Weights(const D& decoder, Spot spot) {
    return {ExactWeights(decoder, spot), {}};
  }

  TIERLINE_DEVICE static float Dot(const Floats& weights, const Floats& input) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum = fmaf(weights[i].y, input[i].y, fmaf(weights[i].x, input[i].x, sum));
      sum = fmaf(weights[i].w, input[i].w, fmaf(weights[i].z, input[i].z, sum));
    }
    return sum;
  }

  // Tensor cores see 10 bits of a mantissa. Multiplying what they would drop as well keeps 21.
  template <class D>
  TIERLINE_DEVICE static std::array<float, 4> TileDots(Quad upper, Quad lower, Quad input) {
    std::array<float, 4> sums{};
    const auto add = [&](float2 above, float2 below, float2 values) {
      if constexpr (!D::kShortFloats)
        MultiplyFloatTile(Rest(above), Rest(below), Top(values), sums);
      MultiplyFloatTile(Top(above), Top(below), Rest(values), sums);
      MultiplyFloatTile(Top(above), Top(below), Top(values), sums);
    };
    add({upper.x, upper.y}, {lower.x, lower.y}, {input.x, input.y});
    add({upper.z, upper.w}, {lower.z, lower.w}, {input.z, input.w});
    return sums;
  }

  template <class D>
  TIERLINE_DEVICE static float Add(float sum, float dot, float2 /*weights*/, float2 /*input*/) {
    return sum + dot;
  }

 private:
  TIERLINE_DEVICE static uint2 Top(float2 values) {
    constexpr uint32_t kSeen = 0xFFFFE000;
    return {__float_as_uint(values.x) & kSeen, __float_as_uint(values.y) & kSeen};
  }
  TIERLINE_DEVICE static uint2 Rest(float2 values) {
    const uint2 top = Top(values);
    return {__float_as_uint(values.x - __uint_as_float(top.x)),
            __float_as_uint(values.y - __uint_as_float(top.y))};
  }
};

}  // namespace tierline::gpu
