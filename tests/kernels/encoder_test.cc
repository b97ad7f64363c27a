#include "kernels/gyro_encoder/encoder.h"

#include "io/container.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

std::vector<const Codec*> GyroTypes() {
  std::vector<const Codec*> types;
  std::ranges::copy_if(AllCodecs(), std::back_inserter(types),
                       [](const Codec* type) { return IsGyro(*type); });
  return types;
}

std::vector<uint8_t> Encode(const Codec& type, std::span<const float> values, Isa isa = BestIsa()) {
  std::vector<uint8_t> blocks(values.size() / 128 * type.block_bytes, 0xAA);
  EXPECT_TRUE(std::make_unique<GyroEncoder>(type, isa)->Encode(values.data(), std::ssize(values),
                                                               blocks.data()));
  return blocks;
}

double Distortion(const Codec& type, const std::vector<uint8_t>& blocks,
                  std::span<const float> values) {
  const double error = RelativeError(
      DecodeAll({.codec = &type, .shape = {1, std::ssize(values)}, .parts = {blocks.data()}}),
      values);
  return error * error;
}

TEST(EncoderTest, IsAsGoodAsTheReference) {
  const auto path = TestData("conformance/gyro.gguf");
  SKIP_WITHOUT(path);
  ASSERT_OK_AND_ASSIGN(const Container file, OpenContainer(path));
  const std::vector<uint8_t> input = *file.ReadAll(*file.Find("encode.input"));
  std::vector<float> values(input.size() / 4);
  std::memcpy(values.data(), input.data(), input.size());
  for (const Codec* type : GyroTypes()) {
    const auto reference =
        *file.ReadAll(*file.Find(absl::StrFormat("encode.%s.blocks", type->name)));
    const double ratio =
        Distortion(*type, Encode(*type, values), values) / Distortion(*type, reference, values);
    RecordProperty(std::string(type->name), std::to_string(ratio));
    EXPECT_LT(ratio, type->name.starts_with("TQP") ? 1.05 : 1.02) << type->name;
  }
}

TEST(EncoderTest, ComesNearTheBoundOfItsRate) {
  Random random(1);
  const auto values = RandomFloats(int64_t{128} * 65, random);
  for (const Codec* type : GyroTypes()) {
    const double bound = std::exp2(-2.0 * static_cast<double>(type->block_bytes - 2) / 16);
    EXPECT_LT(Distortion(*type, Encode(*type, values), values), 1.25 * bound) << type->name;
  }
}

TEST(EncoderTest, TakesZerosAndSpikesAndRefusesWhatNoScaleHolds) {
  for (const Codec* type : GyroTypes()) {
    std::vector<float> values(128);
    EXPECT_THAT(Encode(*type, values), testing::Each(0));
    values[127] = 3;
    EXPECT_LT(Distortion(*type, Encode(*type, values), values), 1);
    values.assign(128, 1e6F);
    std::vector<uint8_t> block(type->block_bytes);
    EXPECT_FALSE(
        std::make_unique<GyroEncoder>(*type, BestIsa())->Encode(values.data(), 128, block.data()));
  }
}

class EncoderIsaTest : public IsaTest {};

TEST_P(EncoderIsaTest, GivesTheDefinitionsBytesWhateverTheNeighbours) {
  Random random(2);
  const auto values = RandomFloats(int64_t{128} * 3, random);
  for (const Codec* type : {FindCodec("TQK4"), FindCodec("TQP7")}) {
    const auto all = Encode(*type, values, GetParam());
    EXPECT_THAT(Encode(*type, std::span(values).last(128), Isa::kScalar),
                testing::ElementsAreArray(std::span(all).last(type->block_bytes)));
  }
}

INSTANTIATE_PER_ISA(EncoderIsaTest);

}  // namespace
}  // namespace tierline
