#include "io/gguf.h"

#include "io/gguf_writer.h"
#include "io/manifest.h"
#include "tests/support/checks.h"
#include "tests/support/tiny_model.h"

namespace tierline {
namespace {

class GgufTest : public testing::Test {
 protected:
  // Tensors of 8 floats, called t<first> and up, each filled with its number.
  void Write(const std::string& name, const Metadata& metadata, int first, int count) {
    std::vector<Tensor> tensors;
    for (int i = first; i < first + count; ++i)
      tensors.push_back({absl::StrFormat("t%d", i), FindCodec("F32"), {8}});
    ASSERT_OK_AND_ASSIGN(const auto writer, GgufWriter::Create(folder_ / name, metadata, tensors));
    for (int i = 0; i < count; ++i)
      ASSERT_OK(writer->Write(i, 0, std::vector<uint8_t>(32, first + i)));
    ASSERT_OK(writer->Commit());
  }

  void WriteShard(int number, int first, int count, int total = 5) {
    Metadata metadata{{{"split.no", Value::Integer(number - 1, ValueType::kU16)},
                       {"split.count", Value::Integer(3, ValueType::kU16)},
                       {"split.tensors.count", Value::Integer(total, ValueType::kI32)}}};
    if (number == 1) metadata.values["general.architecture"] = Value::String("split");
    Write(absl::StrFormat("m-%05d-of-00003.gguf", number), metadata, first, count);
  }

  absl::StatusOr<Container> OpenBytes(std::string_view bytes) {
    WriteFile(folder_ / "model.gguf", bytes);
    return OpenContainer(folder_ / "model.gguf");
  }

  TempFolder folder_;
};

TEST_F(GgufTest, ReadsBackEveryKindOfValue) {
  Write("a.gguf",
        {{{"negative", Value::Integer(-5, ValueType::kI8)},
          {"large", Value::Integer(int64_t{1} << 50, ValueType::kU64)},
          {"real", Value::Real(0.25)},
          {"flags", Value::Integers({1, 0, 1}, ValueType::kBool)},
          {"words", Value::Strings({"a", "", "c"})},
          {"tokenizer.ggml.tokens", Value::Strings({"x", "yz"})}}},
        0, 2);
  ASSERT_OK_AND_ASSIGN(const Container container, OpenContainer(folder_ / "a.gguf"));
  const Metadata& metadata = container.metadata;
  EXPECT_EQ(metadata.Integer("negative"), -5);
  EXPECT_EQ(metadata.Integer("large"), int64_t{1} << 50);
  EXPECT_THAT(metadata.Find("real")->reals, testing::ElementsAre(0.25));
  EXPECT_THAT(metadata.Find("flags")->integers, testing::ElementsAre(1, 0, 1));
  EXPECT_THAT(metadata.Find("words")->strings, testing::ElementsAre("a", "", "c"));
  EXPECT_EQ(metadata.Find("tokenizer.ggml.tokens"), nullptr);
  EXPECT_THAT(*container.ReadAll(*container.Find("t1")), testing::Each(1));
}

TEST_F(GgufTest, AnyShardOpensTheWholeModel) {
  WriteShard(1, 0, 0);
  WriteShard(2, 0, 3);
  WriteShard(3, 3, 2);
  for (const char* name : {"m-00001-of-00003.gguf", "m-00003-of-00003.gguf"}) {
    ASSERT_OK_AND_ASSIGN(const Container container, OpenContainer(folder_ / name));
    EXPECT_EQ(container.metadata.architecture(), "split");
    ASSERT_EQ(container.tensors.size(), 5);
    for (int i = 0; i < 5; ++i)
      EXPECT_THAT(*container.ReadAll(container.tensors[i]), testing::Each(i));
  }
}

TEST_F(GgufTest, AMissingOrForeignShardIsNamed) {
  const auto open = [&] { return OpenContainer(folder_ / "m-00001-of-00003.gguf"); };
  WriteShard(1, 0, 0);
  WriteShard(2, 0, 3);
  EXPECT_THAT(open(), FailsWith("m-00003-of-00003.gguf: No such file"));
  WriteShard(3, 3, 2, 9);
  EXPECT_THAT(open(), FailsWith("m-00003-of-00003.gguf is not shard 3 of the same model"));
  WriteShard(3, 4, 1);
  EXPECT_THAT(open(), FailsWith("hold 4 tensors, not 5"));
  WriteShard(3, 2, 2);
  EXPECT_THAT(open(), FailsWith("'t2' appears twice"));
  std::filesystem::rename(folder_ / "m-00002-of-00003.gguf", folder_ / "renamed.gguf");
  EXPECT_THAT(OpenContainer(folder_ / "renamed.gguf"), FailsWith("one of 3 shards"));
}

TEST_F(GgufTest, ForeignFilesAreCalledWhatTheyAre) {
  EXPECT_THAT(OpenBytes(""), FailsWith("model.gguf is empty"));
  EXPECT_THAT(OpenBytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
              FailsWith("Git LFS pointer"));
  EXPECT_THAT(OpenBytes("\n<!DOCTYPE html><title>404</title>"), FailsWith("a web page"));
  EXPECT_THAT(OpenBytes("PK\3\4"), FailsWith("zip archive"));
  EXPECT_THAT(OpenBytes("some other words"), FailsWith("neither a GGUF nor a safetensors"));
  EXPECT_THAT(OpenBytes({"GGUF\0\0\0\3", 8}), FailsWith("big-endian"));
  EXPECT_THAT(OpenBytes({"GGUF\1\0\0\0", 8}), FailsWith("GGUF version 1"));
  EXPECT_THAT(OpenContainer(folder_ / "absent.gguf"), FailsWith("No such file"));
  EXPECT_THAT(OpenContainer("/dev/null"), FailsWith("not a regular file"));
  EXPECT_THAT(OpenContainer(folder_.path()), FailsWith("name the file itself"));
}

TEST_F(GgufTest, EveryTruncationIsReported) {
  Write("whole.gguf",
        {{{"words", Value::Strings({"a", "b"})}, {"tokenizer.x", Value::Strings({"a"})}}}, 0, 2);
  const std::string whole = ReadFile(folder_ / "whole.gguf");
  for (size_t size = 4; size < whole.size(); ++size) {
    ASSERT_THAT(OpenBytes(whole.substr(0, size)), FailsWith("model.gguf is truncated")) << size;
  }
}

TEST_F(GgufTest, HugeCountsAreRefusedBeforeAnythingIsAllocated) {
  Write("whole.gguf", {{{"k", Value::Integers({1})}}}, 0, 1);
  for (const int offset : {8, 16, 24, 41}) {
    std::string bytes = ReadFile(folder_ / "whole.gguf");
    bytes[offset + 6] = 1;
    EXPECT_THAT(OpenBytes(bytes), FailsWith("the limit is")) << offset;
  }
}

TEST_F(GgufTest, DamagedHeadersGiveErrorsOrSoundManifests) {
  Blueprint blueprint;
  blueprint.weights = {
      {"blk.0.ffn_up_exps.weight", FindCodec("mach2-experts"), {32, 16, 2}, {4, 8}},
      {"blk.0.ffn_gate_exps.weight", FindCodec("TQK6"), {128, 2, 2}},
      {"output.weight", FindCodec("mach2-head"), {64, 3}}};
  ASSERT_OK(WriteModel(blueprint, folder_ / "whole.gguf"));
  const std::string whole = ReadFile(folder_ / "whole.gguf");
  Random random(1);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = whole;
    bytes[random.Below(800)] = static_cast<char>(trial % 3 == 0 ? 0 : random.Next());
    WriteFile(folder_ / "model.gguf", bytes);
    const auto manifest = Manifest::Open(folder_ / "model.gguf");
    refused += manifest.ok() ? 0 : 1;
    for (const Weight& weight : manifest.ok() ? manifest->weights : std::vector<Weight>()) {
      for (int part = 0; part < weight.codec->part_count(); ++part) {
        EXPECT_LE(weight.RowExtent(weight.count() - 1, part, 0, weight.rows).end(),
                  std::ssize(bytes));
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(GgufTest, AnAbandonedWriteLeavesTheOldFile) {
  WriteFile(folder_ / "old.gguf", "old");
  ASSERT_OK(GgufWriter::Create(folder_ / "old.gguf", {}, {}).status());
  EXPECT_EQ(ReadFile(folder_ / "old.gguf"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

}  // namespace
}  // namespace tierline
