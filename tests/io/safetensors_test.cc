#include "io/safetensors.h"

#include <absl/strings/str_join.h>

#include "io/manifest.h"
#include "io/trace.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

class SafetensorsTest : public testing::Test {
 protected:
  std::filesystem::path WriteRaw(const std::string& name, const std::string& header,
                                 const std::string& data) {
    const uint64_t length = header.size();
    WriteFile(folder_ / name,
              std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
    return folder_ / name;
  }

  // BF16 matrices of 4 x 8.
  std::filesystem::path Write(const std::string& name, const std::vector<std::string>& tensors) {
    std::vector<std::string> entries;
    entries.reserve(tensors.size());
    for (const std::string& tensor : tensors) {
      entries.push_back(
          absl::StrFormat(R"("%s":{"dtype":"BF16","shape":[4,8],"data_offsets":[%d,%d]})", tensor,
                          64 * entries.size(), 64 * entries.size() + 64));
    }
    return WriteRaw(name, "{" + absl::StrJoin(entries, ",") + "}",
                    std::string(64 * tensors.size(), '\0'));
  }

  TempFolder folder_;
};

TEST_F(SafetensorsTest, StacksOneTensorPerExpertAcrossShards) {
  Write("model-00001-of-00002.safetensors",
        {"model.embed_tokens.weight", "model.layers.3.mlp.experts.1.up_proj.weight"});
  const auto second = Write(
      "model-00002-of-00002.safetensors",
      {"model.layers.3.mlp.experts.0.up_proj.weight", "mtp.layers.0.mlp.experts.0.up_proj.weight"});
  // As an editor on Windows saves it.
  WriteFile(
      folder_ / "config.json",
      "\xEF\xBB\xBF{\"model_type\": \"m\",\r\n\"text_config\": {\"num_experts_per_tok\": 1}}\r\n");
  WriteFile(folder_ / "._model-00001-of-00002.safetensors", "resource fork");
  for (const auto& path : {folder_.path(), second}) {
    ASSERT_OK_AND_ASSIGN(const Manifest manifest, Manifest::Open(path));
    const Weight& up =
        manifest.weights.at(manifest.Find("model.layers.3.mlp.experts.up_proj.weight"));
    EXPECT_EQ(up.place.role, ExpertRole::kUp);
    EXPECT_EQ(std::tuple(up.count(), up.rows, up.cols), std::tuple(2, 4, 8));
    EXPECT_EQ(up.matrices[0].parts[0].file, 1);
    EXPECT_EQ(up.matrices[1].parts[0].file, 0);
    EXPECT_THAT(manifest.expert_layers, testing::ElementsAre(testing::Key(3), testing::Key(4)));
    EXPECT_EQ(manifest.experts_used, 1);
    EXPECT_TRUE(manifest.tied_head);
  }
}

TEST_F(SafetensorsTest, AMissingShardOrExpertIsNamed) {
  const auto first =
      Write("model-00001-of-00002.safetensors", {"model.layers.0.mlp.experts.1.up_proj.weight"});
  EXPECT_THAT(Manifest::Open(first), FailsWith("model-00002-of-00002.safetensors: No such file"));
  Write("model-00002-of-00002.safetensors", {"lm_head.weight"});
  EXPECT_THAT(Manifest::Open(first), FailsWith("lacks expert 0"));
  WriteFile(folder_ / "model.safetensors.index.json",
            R"({"weight_map": {"a": "gone.safetensors"}})");
  EXPECT_THAT(Manifest::Open(folder_.path()), FailsWith("gone.safetensors: No such file"));
  WriteFile(folder_ / "model.safetensors.index.json",
            R"({"weight_map": {"a": "../other.safetensors"}})");
  EXPECT_THAT(Manifest::Open(folder_.path()), FailsWith("not a file in its folder"));
}

TEST_F(SafetensorsTest, AConfigIsReadAsPythonWritesItOrRefused) {
  Write("model.safetensors", {"model.layers.0.mlp.experts.0.up_proj.weight"});
  const auto open = [&](const char* config) {
    WriteFile(folder_ / "config.json", config);
    return Manifest::Open(folder_.path());
  };
  ASSERT_OK_AND_ASSIGN(const Manifest manifest,
                       open(R"({"limit": [0.0, Infinity], "num_experts_per_tok": 1})"));
  EXPECT_EQ(manifest.experts_used, 1);
  EXPECT_THAT(open(R"({"num_experts_per_tok": 1,})"), FailsWith("config.json is not valid JSON"));
  EXPECT_THAT(open(R"({"num_experts_per_tok": "1"})"), FailsWith("must be an integer"));
  EXPECT_THAT(open(R"({"num_experts_per_tok": 2})"), FailsWith("a token uses 2 experts"));
}

TEST_F(SafetensorsTest, BadHeadersNameTheCause) {
  const auto open = [&](const std::string& entry) {
    return OpenContainer(WriteRaw("a.safetensors", "{\"t\":" + entry + "}", "12345678"));
  };
  ASSERT_OK(open(R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]})").status());
  EXPECT_THAT(open(R"({"dtype":"F32","shape":[3],"data_offsets":[0,12]})"),
              FailsWith("is truncated"));
  EXPECT_THAT(open(R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})"),
              FailsWith("its shape needs 12"));
  EXPECT_THAT(open(R"({"dtype":"F32","shape":[-2],"data_offsets":[0,8]})"),
              FailsWith("lacks a valid"));
  EXPECT_THAT(open(R"({"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]})"),
              FailsWith("impossible"));
  EXPECT_THAT(open(R"({"dtype":"\u001b[2J","shape":[2],"data_offsets":[0,8]})"),
              FailsWith(R"(dtype '\x1b[2J')"));
  EXPECT_THAT(open("7"), FailsWith("lacks a valid"));
  EXPECT_THAT(open("{"), FailsWith("not valid JSON"));
  EXPECT_THAT(
      open(
          R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]},"u":{"dtype":"F32","shape":[],"data_offsets":[4,8]})"),
      FailsWith("overlap"));
}

TEST_F(SafetensorsTest, Mach2sNativeReleasePointsToTheGguf) {
  EXPECT_THAT(
      OpenContainer(WriteRaw("a.safetensors", R"({"__metadata__":{"format":"fn_packed_v2"}})", "")),
      FailsWith(".mach1.gguf"));
  Write("release/packed/experts/codebook.safetensors", {"lut"});
  EXPECT_THAT(OpenContainer(folder_ / "release"), FailsWith(".mach1.gguf"));
}

TEST_F(SafetensorsTest, TracesAreChecked) {
  const auto read = [&](const char* experts) {
    const std::string header = absl::StrFormat(
        R"({"__metadata__":{"n_experts":"%s"},"experts":{"dtype":"U16","shape":[2,1,2],"data_offsets":[0,8]}})",
        experts);
    return Trace::Read(WriteRaw("trace.safetensors", header, {"\1\0\2\0\7\0\0\0", 8}));
  };
  ASSERT_OK_AND_ASSIGN(const Trace trace, read("8"));
  EXPECT_EQ(std::tuple(trace.tokens, trace.layers, trace.top_k), std::tuple(2, 1, 2));
  EXPECT_EQ(trace.Chosen(1, 0)[0], 7);
  EXPECT_THAT(read("7"), FailsWith("names expert 7"));
  EXPECT_THAT(read("many"), FailsWith("n_experts"));
  EXPECT_THAT(Trace::Read(Write("model.safetensors", {"w"})), FailsWith("not a routing trace"));
}

}  // namespace
}  // namespace tierline
