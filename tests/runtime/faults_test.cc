// What goes wrong with files and drives, as a host meets it. docs/troubleshooting.md has the cures.
#include <fcntl.h>

#include <numeric>

#include "io/gguf_writer.h"
#include "io/sizes.h"
#include "runtime/handles.h"
#include "tests/runtime/host.h"
#include "tests/support/split_model.h"

namespace tierline {
namespace {

class FaultsTest : public testing::Test {
 protected:
  static absl::Status Open(const std::filesystem::path& path) {
    api::Model model;
    return ToStatus(api::Open(path, {{"ram", "1G"}}, model).release());
  }
  absl::Status OpenBytes(std::string_view bytes) const {
    WriteFile(path_, bytes);
    return Open(path_);
  }
  absl::Status OpenWritten(const Blueprint& blueprint) const {
    TIERLINE_TRY(WriteModel(blueprint, path_));
    return Open(path_);
  }
  static void ExpectSameResults(const Host& host, const Host& reference) {
    for (int seed = 0; seed < 30; ++seed) {
      ASSERT_OK_AND_ASSIGN(const auto result, host.RandomCall(seed));
      EXPECT_TRUE(SameBits(result, reference.RandomCall(seed).value())) << seed;
    }
  }

  const TempFolder folder_;
  const std::filesystem::path path_ = folder_ / "model.gguf";
};

// Each of an expert's parts is then in a file of its own, and ends off a block boundary.
TEST_F(FaultsTest, AThousandShardsEqualTheMergedFileAndAMissingOrForeignOneIsNamed) {
  ASSERT_OK(WriteModel(PaddedForShards(TinyBlueprint(), 1000), path_));
  const auto shards = SplitModel(path_, folder_.path());
  ASSERT_EQ(shards.size(), 1000);
  const Host merged({{"ram", "1G"}}, path_);
  for (const char* ram : {"least", "1G"})
    ExpectSameResults(Host({{"ram", ram}}, shards[ram[0] == 'l' ? 0 : 700]), merged);

  std::filesystem::remove(shards[20]);
  EXPECT_THAT(Open(shards[0]), FailsWith("m-00021-of-01000.gguf: No such file"));
  std::filesystem::copy(SmallestModelPath(), shards[20]);
  EXPECT_THAT(Open(shards[0]), FailsWith("m-00021-of-01000.gguf is not shard 21"));
}

TEST_F(FaultsTest, AFailedDownloadIsCalledWhatItIs) {
  const std::string whole = ReadFile(SmallestModelPath());
  for (const size_t bytes : {size_t{100}, whole.size() / 2, whole.size() - 1})
    EXPECT_THAT(OpenBytes(whole.substr(0, bytes)), FailsWith("model.gguf is truncated"));
  EXPECT_THAT(OpenBytes("version https://git-lfs.github.com/spec/v1\n"),
              FailsWith("model.gguf is a Git LFS pointer"));
  EXPECT_THAT(OpenBytes("<html>Not found</html>"), FailsWith("model.gguf is a web page"));
}

TEST_F(FaultsTest, AFileCutWhileOpenIsAnErrorUntilItIsWholeAgain) {
  const std::string whole = ReadFile(TinyModelPath());
  for (const char* io : {"auto", "threads"}) {
    WriteFile(path_, whole);
    const Host host({{"ram", "least"}, {"io", io}}, path_);
    std::filesystem::resize_file(path_, 5000);
    const std::vector<float> x(Tiny::kWidth, 1);
    const auto is_named = FailsWith("model.gguf is truncated");
    EXPECT_THAT(host.Experts(1, x, {1, 2}), is_named);
    EXPECT_THAT(host.Matmul({"output"}, x), is_named);
    EXPECT_THAT(host.Rows("ple_ngram_embd", {9}), is_named);
    EXPECT_THAT(host.Rows("token_embd", {5000}), is_named);
    EXPECT_THAT(AllViews(host.Lease(2, {3})->get()), is_named);
    WriteFile(path_, whole);
    ExpectSameResults(host, {{"ram", "1G"}});
  }
}

TEST_F(FaultsTest, DirectReadsRefusedAtTheFirstReadChangeNoBit) {
  ASSERT_OK(WriteModel(TinyBlueprint(), path_));
  auto reader = std::make_unique<UnrulyReader>(1);
  int refusals = 0;
  reader->SetFault([&](const ReadOp& read) {
    const bool direct = (fcntl(read.descriptor, F_GETFL) & O_DIRECT) != 0;
    refusals += direct ? 1 : 0;
    return direct ? EINVAL : 0;
  });
  const Host host({{"ram", "least"}}, path_, {std::move(reader)});
  const Host reference({{"ram", "1G"}});
  const File& file = *host.model()->model->manifest.files[0];
  if (refusals == 0 || file.CachedBytes().value_or(1) != 0)
    GTEST_SKIP() << "this file system keeps files in memory";
  ExpectSameResults(host, reference);
  EXPECT_LE(file.CachedBytes().value(), kMaxBufferedBytes);
}

TEST_F(FaultsTest, AWorkerThatNeverArrivesHoldsNobodyUp) {
  const tierline_run first_alone = [](void*, int32_t, tierline_body body, void* argument) {
    body(argument, 0);
  };
  ExpectSameResults(Host(4, first_alone, "32M"), {{"ram", "1G"}});
}

TEST_F(FaultsTest, ARepeatThatFitsReadsNothingWithAnyReaderOrInterface) {
  std::vector<int32_t> experts(12);
  std::iota(experts.begin(), experts.end(), 0);
  const std::vector<float> x(Tiny::kWidth, 1);
  for (const char* io : {"auto", "threads"}) {
    const Host host({{"ram", "least+16"}, {"io", io}, {"prediction", "off"}});
    const auto read_by_a_run = [&] {
      const auto read = [&] {
        return host.Count(TIERLINE_EXPERT, TIERLINE_READ_BYTES) +
               host.Count(TIERLINE_TABLE, TIERLINE_READ_BYTES);
      };
      const int64_t before = read();
      EXPECT_TRUE(host.Experts(0, x, experts).ok());
      EXPECT_TRUE(AllViews(host.Lease(1, experts)->get()).ok());
      EXPECT_TRUE(host.Rows("ple_ngram_embd", {1, 9000, 19'999}).ok());
      return read() - before;
    };
    EXPECT_GT(read_by_a_run(), 0);
    EXPECT_EQ(read_by_a_run(), 0);
  }
}

TEST_F(FaultsTest, ATableOfAnotherWidthOrLengthIsRefused) {
  Blueprint blueprint = TinyBlueprint();
  blueprint.weights = {blueprint.weights.front(), blueprint.weights.back()};
  std::erase_if(blueprint.metadata.values,
                [](const auto& entry) { return entry.first.starts_with("prism."); });
  blueprint.metadata.values["tiny.embedding_length_per_layer_input"] = Value::Integer(128);
  EXPECT_THAT(OpenWritten(blueprint), FailsWith("rows of 160, but the model needs rows of 128"));
  blueprint.weights.back().dims = {128, 1000};
  EXPECT_THAT(OpenWritten(blueprint), FailsWith("has 1000 rows, but the model addresses"));
}

TEST_F(FaultsTest, AnotherForksTypesAndUnknownRotationsAreRefusedByName) {
  const Codec foreign{"IQ2_KS", 145, 256, 72};
  ASSERT_OK(GgufWriter::Create(path_, {}, {{"a.weight", &foreign, {256, 8}}}).value()->Commit());
  EXPECT_THAT(Open(path_), FailsWith("ik_llama.cpp"));

  Blueprint blueprint = TinyBlueprint();
  std::erase_if(blueprint.weights,
                [](const auto& weight) { return !weight.name.starts_with("blk.1"); });
  blueprint.metadata.values["prism.hadamard.transform"] = Value::String("dct");
  EXPECT_THAT(OpenWritten(blueprint), FailsWith("prism.hadamard.transform is 'dct'"));
  blueprint.metadata.values.erase("prism.hadamard.version");
  EXPECT_THAT(OpenWritten(blueprint), FailsWith("prism.hadamard.version"));
}

TEST_F(FaultsTest, ALayerOfBiasesAloneOpens) {
  const Blueprint biases{.weights = {{"blk.0.ffn_up_exps.bias", FindCodec("F32"), {32, 4}}}};
  ASSERT_OK(OpenWritten(biases));
  const Host host({{"ram", "least"}, {"pin", "expert=nvme"}}, path_);
  EXPECT_EQ(AllViews(host.Lease(0, {2})->get()).value().size(), 1);
}

}  // namespace
}  // namespace tierline
