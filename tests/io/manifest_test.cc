#include "io/manifest.h"

#include "io/gguf_writer.h"
#include "tests/support/checks.h"
#include "tests/support/tiny_model.h"

namespace tierline {
namespace {

using Edit = std::function<void(Container&)>;

absl::StatusOr<Manifest> OpenEdited(const Edit& edit) {
  TIERLINE_ASSIGN(Container container, OpenContainer(TinyModelPath()));
  edit(container);
  return Manifest::FromContainer(std::move(container));
}

absl::StatusOr<Manifest> OpenWith(const std::string& key, const Value& value) {
  return OpenEdited([&](Container& container) { container.metadata.values[key] = value; });
}

Tensor& TensorOf(Container& container, std::string_view name) {
  return *std::ranges::find(container.tensors, name, &Tensor::name);
}

TEST(ManifestTest, GroupsCodedTensorsIntoWeights) {
  ASSERT_OK_AND_ASSIGN(const Manifest manifest, Manifest::Open(TinyModelPath()));
  const Weight& down = manifest.weights.at(manifest.Find("blk.0.ffn_down_exps.weight"));
  EXPECT_EQ(std::tuple(down.count(), down.rows, down.cols),
            std::tuple(Tiny::kExperts, Tiny::kWidth, Tiny::kHidden));
  EXPECT_EQ(down.matrices[1].rate, 8);
  EXPECT_EQ(down.matrices[1].parts[0].bytes, Tiny::kWidth * Tiny::kHidden / 4);
  EXPECT_EQ(manifest.expert_layers.at(2).weights.size(), 2);
  int64_t class_bytes = 0;
  for (const ClassTotals& totals : manifest.Totals()) class_bytes += totals.bytes;
  for (const Tensor& tensor : TinyBlueprint().Tensors()) class_bytes -= *tensor.ExpectedBytes();
  EXPECT_EQ(class_bytes, 0);
}

TEST(ManifestTest, AnExpertOutsideItsTensorIsRefused) {
  const TempFolder folder;
  const int64_t directory =
      OpenContainer(TinyModelPath())->Find("blk.0.ffn_up_exps.m1_d4_offs")->extent.offset;
  const auto open_with = [&](int64_t entry, int32_t value) {
    std::string bytes = ReadFile(TinyModelPath());
    std::memcpy(&bytes[directory + 4 * entry], &value, 4);
    WriteFile(folder / "bad.gguf", bytes);
    return Manifest::Open(folder / "bad.gguf");
  };
  EXPECT_THAT(open_with(6, INT32_MAX),
              FailsWith("m1_d4_offs' gives expert 3 an offset outside its tensor"));
  EXPECT_THAT(open_with(6, -1), FailsWith("an offset outside its tensor"));
  EXPECT_THAT(open_with(7, 9), FailsWith("gives expert 3 the rate 9"));
}

TEST(ManifestTest, Mach2FaultsAreNamed) {
  EXPECT_THAT(OpenWith("mach1.format_version", Value::Integer(4)),
              FailsWith("mach1.format_version is 4"));
  EXPECT_THAT(OpenWith("mach1.expert.hash", Value::Integers({1, 2, 3})),
              FailsWith("must hold 15 values"));
  EXPECT_THAT(OpenWith("mach1.expert.hash", Value::Integers(std::vector<int64_t>(15, 9))),
              FailsWith("disagrees"));
  ASSERT_OK(OpenWith("mach1.expert.hash", Value::Integers(std::vector<int64_t>(15, 0))).status());
  EXPECT_THAT(OpenEdited([](Container& c) { TensorOf(c, "blk.0.attn_qkv.m1_rt_su").name = "x"; }),
              FailsWith("m1_rt_su' is missing"));
  EXPECT_THAT(OpenEdited([](Container& c) { TensorOf(c, "mach1.ne_tlut").name = "x"; }),
              FailsWith("'mach1.ne_tlut' is missing"));
  EXPECT_THAT(
      OpenEdited([](Container& c) { TensorOf(c, "output.m1_gscale").type = FindCodec("BF16"); }),
      FailsWith("must be F16"));
  EXPECT_THAT(OpenEdited([](Container& c) { TensorOf(c, "output.m1_qp").extent.bytes -= 5; }),
              FailsWith("but should have"));
  EXPECT_THAT(
      OpenEdited([](Container& c) { TensorOf(c, "blk.0.attn_gate.m1_rt_sv").dims = {112}; }),
      FailsWith("power of two"));
  EXPECT_THAT(OpenWith("tiny.ple.vocab_size_base", Value::Integer(2000)),
              FailsWith("the n-gram table has 20000 rows"));
  EXPECT_THAT(OpenWith("tiny.ple.embedding_length", Value::Integer(2048)),
              FailsWith("needs rows of 128"));
}

TEST(ManifestTest, RotationsThatAreNotImplementedAreRefusedByName) {
  const std::vector<std::tuple<std::string, Value, std::string>> cases = {
      {"version", Value::Integer(2), "version is not 1"},
      {"transform", Value::String("dct"), "transform is 'dct'"},
      {"axis", Value::String("output"), "axis is 'output'"},
      {"sign_mode", Value::String("seeded"), "sign_mode is 'seeded'"},
      {"tied_output", Value::Integer(1), "tied_output"},
      {"gdn_v_grouped", Value::Integer(1), "gdn_v_grouped"},
      {"inverse_weight_names", Value::Strings({"token_embd.weight"}), "inverse_weight_names"},
      {"block_size", Value::Integer(96), "not a power of two"},
      {"block_size", Value::Integer(256), "cannot be rotated in blocks of 256"},
      {"sign_widths", Value::Integers({384, 384}), "repeated"},
      {"sign_widths", Value::Integers({512, 256}), "has no signs for"},
      {"sign_values", Value::Integers({1}), "has 1 values, not 768"},
      {"sign_values", Value::Integers(std::vector<int64_t>(768, 0)), "other than 1 or -1"},
      {"weight_names", Value::Strings({}), "is empty"},
      {"weight_names", Value::Strings({"absent"}), "which the file lacks"}};
  for (const auto& [key, value, message] : cases)
    EXPECT_THAT(OpenWith("prism.hadamard." + key, value), FailsWith(message));
}

TEST(ManifestTest, IdentitySignsAreAllOnes) {
  ASSERT_OK_AND_ASSIGN(const Manifest manifest, OpenEdited([](Container& container) {
                         container.metadata.values["prism.hadamard.sign_mode"] =
                             Value::String("identity");
                         container.metadata.values.erase("prism.hadamard.sign_widths");
                         container.metadata.values.erase("prism.hadamard.sign_values");
                       }));
  EXPECT_EQ(manifest.rotation_signs, std::vector<float>(Tiny::kWidth, 1));
  EXPECT_TRUE(manifest.weights.at(manifest.Find("blk.1.ffn_up_exps.weight")).rotated());
  EXPECT_FALSE(manifest.weights.at(manifest.Find("blk.1.attn_q.weight")).rotated());
}

TEST(ManifestTest, AnotherForksTypeIdsAreRefusedByName) {
  const TempFolder folder;
  const auto open = [&](const Codec& type, const Metadata& metadata) {
    const auto writer = GgufWriter::Create(folder / "m.gguf", metadata,
                                           {{"a", &type, {256, 8}}, {"b", FindCodec("F32"), {1}}});
    EXPECT_EQ((*writer)->Commit(), absl::OkStatus());
    return Manifest::Open(folder / "m.gguf");
  };
  const auto state_bits = [](int bits) {
    return Metadata{{{"agention.trellis.state_bits", Value::Integer(bits)}}};
  };
  const Codec& tqk6 = *FindCodec("TQK6");
  ASSERT_OK(open(tqk6, state_bits(15)).status());
  EXPECT_THAT(open(tqk6, {}), FailsWith("ik_llama.cpp"));
  EXPECT_THAT(open(tqk6, state_bits(16)), FailsWith("agention.trellis.state_bits = 15"));
  EXPECT_THAT(open({"IQ2_KS", 145, 256, 72}, state_bits(15)), FailsWith("ik_llama.cpp"));
  EXPECT_THAT(open({"IQ5_KS", 152, 256, 172}, state_bits(15)), FailsWith("unknown type id 152"));
}

}  // namespace
}  // namespace tierline
