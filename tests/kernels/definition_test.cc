// The scalar definitions against the formats' own words, with no reference data.
#include <cmath>

#include "kernels/gyro/codec.h"
#include "kernels/mach2_embedding/codec.h"
#include "kernels/mach2_experts/codec.h"
#include "kernels/mach2_head/codec.h"
#include "kernels/mach2_spine/codec.h"
#include "kernels/mach2_tiles.h"
#include "kernels/q4g128/codec.h"
#include "kernels/random_matrices.h"
#include "kernels/whole_product.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

struct Sample {
  Sample(const Codec& codec, const Shape& shape)
      : tables(codec, random), bytes(MatrixBytes(codec, shape)) {
    matrix = MakeRandomMatrix(codec, shape, tables, random, bytes.data());
    weights = DecodeAll(matrix);
  }

  Random random{3};
  RandomTables tables;
  std::vector<uint8_t> bytes;
  Matrix matrix;
  std::vector<float> weights;
};

int64_t StateBitByBit(const uint8_t* tile, int64_t bits, int64_t first) {
  int64_t state = 0;
  for (int64_t i = first; i < first + 16; ++i)
    state = 2 * state + (LoadAs<uint16_t>(tile, i % bits / 16) >> (15 - i % 16) & 1);
  return state;
}

TEST(HalfTest, EveryFiniteValueSurvivesTheRoundTrip) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    if ((bits & 0x7C00) == 0x7C00) continue;
    ASSERT_EQ(FloatToHalf(HalfToFloat(bits)), bits);
  }
  EXPECT_EQ(HalfToFloat(0x7BFF), 65504);
  EXPECT_EQ(HalfToFloat(0x8001), -0x1p-24F);
  EXPECT_EQ(HalfToFloat(0x7C00), INFINITY);
  EXPECT_EQ(FloatToHalf(1 + 0x1p-11F), 0x3C00);
  EXPECT_EQ(FloatToHalf(1 + 0x3p-11F), 0x3C02);
}

TEST(Mach2Test, StatesFollowTheWorkedExample) {
  const std::array<uint8_t, 4> tile = {0xCD, 0xAB, 0x34, 0x12};
  EXPECT_EQ(TileState(tile.data(), 2, 0), 0xABCD);
  EXPECT_EQ(TileState(tile.data(), 2, 6), 0xF344);
  EXPECT_EQ(TileState(tile.data(), 2, 12), 0xD123);
  EXPECT_EQ(TileState(tile.data(), 2, 24), 0x34AB);
}

TEST(Mach2Test, ExpertWeights) {
  constexpr std::array<std::array<int, 3>, 2> kWaves = {{{4, 3, 2}, {3, 2, 0}}};
  for (int64_t rate = 4; rate <= 8; ++rate) {
    Sample sample(kMach2Experts, {32, 48, static_cast<int>(rate)});
    for (int64_t i = 0; i < std::ssize(sample.weights); ++i) {
      const int64_t row = i / 48;
      const int64_t col = i % 48;
      const uint8_t* tile =
          sample.matrix.parts[kExpertCodes] + (row / 16 * 3 + col / 16) * 8 * rate;
      const int64_t state = StateBitByBit(tile, 64 * rate, (row % 16 * 16 + col % 16) / 4 * rate);
      const int z = (LoadAs<uint16_t>(sample.tables.tensor(0).data(), (rate - 4) * 65536 + state) >>
                         col % 4 * 4 &
                     15) -
                    8;
      const float scale =
          LoadAs<float>(sample.tables.tensor(1).data(), rate - 4) *
          LoadAs<float>(sample.matrix.parts[kExpertWaves], kWaves[row / 16][col / 16]);
      ASSERT_EQ(sample.weights[i], scale * static_cast<float>(z)) << rate << " " << i;
    }
  }
}

TEST(Mach2Test, SpineWeights) {
  Sample sample(kMach2Spine, {32, 48});
  for (int64_t i = 0; i < std::ssize(sample.weights); ++i) {
    const int64_t row = i / 48;
    const int64_t col = i % 48;
    const int64_t state = StateBitByBit(sample.matrix.parts[0] + (row / 16 * 3 + col / 16) * 128,
                                        1024, (row % 16 * 16 + col % 16) / 2 * 8);
    const int64_t scrambled = state * (state + 1) % 65536;
    const float value =
        LoadHalf(sample.tables.tensor(0).data(), scrambled / 64 % 512 * 2 + col % 2);
    ASSERT_EQ(sample.weights[i], col % 2 == 0 && scrambled >= 32768 ? -value : value) << i;
  }
}

TEST(Mach2Test, HeadAndEmbeddingWeights) {
  const Sample head(kMach2Head, {3, 128});
  const Sample embedding(kMach2Embedding, {3, 128});
  for (int i = 0; i < 3 * 128; ++i) {
    int code = 0;
    for (int bit = 5 * i + 4; bit >= 5 * i; --bit)
      code = 2 * code + (head.matrix.parts[0][bit / 8] >> bit % 8 & 1);
    ASSERT_EQ(head.weights[i],
              static_cast<float>(code - 16) * LoadHalf(head.matrix.parts[1], i / 64));
    const int byte = embedding.matrix.parts[0][i / 2];
    ASSERT_EQ(embedding.weights[i], LoadBf16(embedding.matrix.parts[1],
                                             i / 64 * 16 + (i % 2 == 0 ? byte % 16 : byte / 16)));
  }
}

TEST(Mach2Test, SpineLatticeIsFoundOnlyWhereThereIsOne) {
  Random random(4);
  RandomTables tables(kMach2Spine, random);
  const auto& built = *static_cast<const SpineTables*>(tables.get());
  EXPECT_TRUE(built.on_lattice);
  EXPECT_NEAR(built.step, 0.0867, 1e-5);
  StoreAs(FloatToHalf(0.0867F * 3.1F), tables.tensor(0).data(), 700);
  EXPECT_EQ(tables.Build(), "");
  EXPECT_FALSE(built.on_lattice);
}

std::vector<float> GyroStep(const Codec& codec, const char* hex, int64_t first, int64_t count) {
  std::vector<uint8_t> block;
  for (; *hex != 0; hex += 2) block.push_back(std::stoi(std::string(hex, 2), nullptr, 16));
  const auto weights = DecodeAll({&codec, {1, 128}, {block.data()}});
  return {weights.begin() + first, weights.begin() + first + count};
}

TEST(GyroTest, WorkedExamples) {
  const auto near = [](const std::vector<float>& values) {
    return testing::Pointwise(FloatNear(1e-6), values);
  };
  const char* tqk4 = "003c0718293a4b5c6d7e8fa0b1c2d3e4f506";
  EXPECT_THAT(GyroStep(kTqk4, tqk4, 0, 4), near({0.986816, 0.455322, -0.211914, 0.653809}));
  EXPECT_THAT(GyroStep(kTqk4, tqk4, 124, 4), near({1.384766, 2.029297, 0.327148, -1.681641}));
  const char* tq2t = "00380b30557a9fc4e90e33587da2c7ec11365b80a5caef14395e83a8cdf2173c6186";
  EXPECT_THAT(GyroStep(kTq2T, tq2t, 0, 4), near({0.137817, 1.110352, -0.016190, 0.334961}));
  EXPECT_THAT(GyroStep(kTq2T, tq2t, 124, 4), near({-0.215820, -0.317139, 1.118164, -0.260742}));
  const char* tqp5 =
      "00c00368cd3297fc61c62b90f55abf2489ee53b81d82e74cb1167be045aa0f74d93ea3086dd2379c0166";
  EXPECT_THAT(GyroStep(kTqp5, tqp5, 0, 2), near({0.792969, -2.251953}));
  EXPECT_THAT(GyroStep(kTqp5, tqp5, 126, 2), near({2.078125, -1.284180}));
}

// The format's second description of the states: a shift register, closed into a ring.
TEST(GyroTest, EveryTypeIsAShiftRegister) {
  for (const auto& [id, bits, steps] : std::vector<std::array<int, 3>>{{151, 4, 32},
                                                                       {150, 5, 32},
                                                                       {145, 6, 32},
                                                                       {146, 7, 32},
                                                                       {144, 8, 32},
                                                                       {147, 5, 64},
                                                                       {148, 6, 64},
                                                                       {149, 7, 64}}) {
    const Sample sample(*FindGgufType(id), {1, 128});
    ASSERT_EQ(sample.bytes.size(), 2 + steps * bits / 8);
    uint32_t state = 0;
    for (int t = 0; t < 2 * steps; ++t) {
      for (int bit = (steps - t % steps) * bits - 1; bit >= (steps - 1 - t % steps) * bits; --bit) {
        state =
            (2 * state + (sample.bytes[id == 144 ? 33 - bit / 8 : 2 + bit / 8] >> bit % 8 & 1)) %
            32768;
      }
      for (int i = 0; t >= steps && i < 128 / steps; ++i) {
        const uint32_t point = (state * 0x9E3779B1 >> (i < 2 ? 21 : 10)) % 2048;
        ASSERT_EQ(sample.weights[(t - steps) * (128 / steps) + i],
                  LoadHalf(sample.bytes.data()) * HalfToFloat(kGyroCodebook[2 * point + i % 2]))
            << id;
      }
    }
  }
}

TEST(Q4G128Test, EncodesToTheNearestStepAndDecodesExactly) {
  std::vector<float> values(256);
  std::ranges::copy(std::array{-14.0F, 14.0F, 1.0F, 3.0F, -4.9F}, values.begin());
  std::array<uint8_t, 128> codes{};
  std::array<float, 2> scales{};
  EncodeQ4G128(values.data(), 256, codes.data(), scales.data());
  EXPECT_THAT(scales, ElementsAre(2, 0));
  EXPECT_EQ(codes[0], 0xE0);
  auto decoded = DecodeAll(
      {&kQ4G128, {2, 128}, {codes.data(), reinterpret_cast<const uint8_t*>(scales.data())}});
  EXPECT_EQ(std::ranges::count(decoded, 0), 252);
  decoded.resize(5);
  EXPECT_THAT(decoded, ElementsAre(-14, 14, 0, 4, -4));
  EXPECT_EQ(MatrixBytes(kQ4G128, {9216, 128}), 626'688);
}

}  // namespace
}  // namespace tierline
