#include <cmath>
#include <set>

#include "io/gguf_writer.h"
#include "io/manifest.h"
#include "kernels/whole_product.h"
#include "tests/runtime/host.h"
#include "tools/synth/flash_next.h"

namespace tierline {
namespace {

class OperationsTest : public testing::Test {
 protected:
  // Straight from the file's bytes.
  Matrix Stored(const std::string& name, int index = 0) {
    const Weight& weight = manifest_.weights.at(manifest_.Find(name + ".weight"));
    Matrix matrix = weight.Describe(index);
    for (int part = 0; part < weight.codec->part_count(); ++part) {
      matrix.parts[part] =
          reinterpret_cast<const uint8_t*>(&file_[weight.matrices[index].parts[part].offset]);
    }
    return matrix;
  }

  std::vector<float> ExpertByDefinition(int layer, int expert, std::span<const float> x) {
    const auto project = [&](const char* role, std::span<const float> input) {
      return Multiply(Stored(absl::StrFormat("blk.%d.ffn_%s_exps", layer, role), expert), {},
                      input);
    };
    std::vector<float> both = project(layer == 2 ? "gate_up" : "gate", x);
    if (layer != 2) std::ranges::copy(project("up", x), std::back_inserter(both));
    for (int64_t i = 0; i < Tiny::kHidden; ++i)
      both[i] *= both[Tiny::kHidden + i] / (1 + std::exp(-both[i]));
    return project("down", std::span(both).first(Tiny::kHidden));
  }

  std::string file_ = ReadFile(TinyModelPath());
  Manifest manifest_ = *Manifest::Open(TinyModelPath());
  Random random_{1};
  TempFolder folder_;
};

TEST_F(OperationsTest, MatmulMatchesTheDefinition) {
  const std::vector<std::string> names = {"blk.0.attn_qkv", "blk.0.hc_attn_down", "blk.0.ssm_alpha",
                                          "output", "token_embd"};
  const auto x = RandomFloats(3 * Tiny::kWidth, random_);
  std::vector<float> expected;
  for (const std::string& name : names)
    std::ranges::copy(Multiply(Stored(name), {}, x), std::back_inserter(expected));
  EXPECT_LT(RelativeError(*Host({{"ram", "least+4"}, {"activations", "exact"}}).Matmul(names, x),
                          expected),
            1e-6);
  EXPECT_LT(RelativeError(*Host({{"ram", "least+4"}}).Matmul(names, x), expected), 1e-2);
}

TEST_F(OperationsTest, ExpertsMatchTheDefinition) {
  const Host exact({{"ram", "least"}, {"activations", "exact"}});
  const Host fast({{"ram", "least"}});
  const auto x = RandomFloats(2 * Tiny::kWidth, random_);
  const std::vector<int32_t> experts = {47, 0, 5, 5, 9, 9};
  const auto weights = RandomFloats(6, random_);
  for (int layer = 0; layer < Tiny::kLayers; ++layer) {
    std::vector<float> slots;
    std::vector<float> sums(x.size());
    for (int slot = 0; slot < 6; ++slot) {
      const auto y = ExpertByDefinition(
          layer, experts[slot], std::span(x).subspan(slot / 3 * Tiny::kWidth, Tiny::kWidth));
      std::ranges::copy(y, std::back_inserter(slots));
      for (int64_t i = 0; i < Tiny::kWidth; ++i)
        sums[slot / 3 * Tiny::kWidth + i] += weights[slot] * y[i];
    }
    EXPECT_LT(RelativeError(*exact.Experts(layer, x, experts), slots), 1e-5) << layer;
    EXPECT_LT(RelativeError(*exact.Experts(layer, x, experts, weights), sums), 1e-5) << layer;
    EXPECT_LT(RelativeError(*fast.Experts(layer, x, experts, weights), sums), 3e-2) << layer;
  }
}

TEST_F(OperationsTest, APaddedSpineTakesTheModelsOwnShape) {
  const Host host({{"ram", "least"}});
  auto padded = RandomFloats(2 * Tiny::kWidth, random_);
  std::vector<float> x;
  for (size_t i = 0; i < padded.size(); ++i)
    i % Tiny::kWidth < 600 ? x.push_back(padded[i]) : void(padded[i] = 0);
  const auto whole = *host.Matmul({"blk.0.attn_gate"}, padded);
  std::vector<float> y(size_t{2} * 90);
  const tierline_product product{host.Id("blk.0.attn_gate"), 90, y.data()};
  ASSERT_OK(ToStatus(tierline_matmul(host.model(), &product, 1, x.data(), 2, 600)));
  EXPECT_TRUE(SameBits(std::span(y).last(90), std::span(whole).subspan(96, 90)));
}

TEST_F(OperationsTest, HitsRunWhileMissesLoadAndAMissIsThreeReads) {
  auto reader = std::make_unique<UnrulyReader>(1);
  UnrulyReader& unruly = *reader;
  const Host host({{"ram", "least+16"}, {"form", "packed"}}, TinyModelPath(), {std::move(reader)});
  const auto x = RandomFloats(Tiny::kWidth, random_);
  const auto hit = *host.Experts(0, x, {7});

  unruly.SetStalled(true);
  const size_t reads_before = unruly.started().size();
  std::vector<float> y(2 * Tiny::kWidth);
  std::optional<bool> hit_was_done;
  unruly.SetFault([&](const ReadOp&) {
    if (!hit_was_done) hit_was_done = SameBits(std::span(y).last(Tiny::kWidth), hit);
    return 0;
  });
  ASSERT_OK(ToStatus(tierline_experts(host.model(), 0, x.data(), 1, Tiny::kWidth,
                                      std::array{3, 7}.data(), nullptr, 2, y.data())));
  EXPECT_EQ(hit_was_done, true);
  std::set<int64_t> read_ends;  // A short read is continued to the same end.
  const std::vector<ReadOp> reads = unruly.started();
  for (const ReadOp& read : std::span(reads).subspan(reads_before))
    read_ends.insert(read.offset + read.bytes);
  EXPECT_EQ(read_ends.size(), 3);
}

TEST_F(OperationsTest, APromptReadsEachExpertOnceAndARepeatThatFitsReadsNothing) {
  const Host host({{"ram", "least+16"}, {"form", "packed"}});
  std::vector<int32_t> experts(size_t{20} * Tiny::kTopK);
  for (size_t slot = 0; slot < experts.size(); ++slot)
    experts[slot] = static_cast<int32_t>(slot % 30);
  const auto x = RandomFloats(20 * Tiny::kWidth, random_);
  for (int repeat = 0; repeat < 2; ++repeat) {
    ASSERT_OK(host.Experts(0, x, experts).status());
    EXPECT_EQ(host.Count(TIERLINE_EXPERT, TIERLINE_MISSES), 30);
    EXPECT_EQ(host.Count(TIERLINE_EXPERT, TIERLINE_HITS), 30 * repeat);
  }
}

TEST_F(OperationsTest, RowsComeDecodedOrRawAndRecurringOnesAreReadOnce) {
  const Host host({{"ram", "least"}});
  std::vector<int64_t> rows(5000);
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i] = Tiny::kTableRows - 1 - static_cast<int64_t>(i % 40 * 13);
  const auto table = DecodeAll(Stored("ple_ngram_embd"));
  ASSERT_OK_AND_ASSIGN(const auto y, host.Rows("ple_ngram_embd", rows));
  std::string raw(rows.size() * 320, '\0');
  ASSERT_OK(ToStatus(tierline_raw_rows(host.model(), host.Id("ple_ngram_embd"), rows.data(),
                                       std::ssize(rows), raw.data())));
  for (size_t i = 0; i < rows.size(); ++i) {
    ASSERT_TRUE(
        SameBits(std::span(y).subspan(i * 160, 160), std::span(table).subspan(rows[i] * 160, 160)));
    ASSERT_EQ(std::memcmp(&raw[i * 320], RowData(Stored("ple_ngram_embd"), 0, rows[i]), 320), 0);
  }
  EXPECT_EQ(host.Count(TIERLINE_TABLE, TIERLINE_MISSES), 40);
}

// The table is a sparse file of the real size, and the model itself has none.
TEST_F(OperationsTest, RowsAreAddressedAcrossAFullSizeTableInASecondFile) {
  Blueprint model{FlashNextMetadata(Build::kGyroS, {.table_rows = 0}),
                  {{"output.weight", FindCodec("F32"), {4, 4}}}};
  ASSERT_OK(WriteModel(model, folder_ / "model.gguf"));
  ASSERT_OK_AND_ASSIGN(
      const auto writer,
      GgufWriter::Create(
          folder_ / "table.gguf", {},
          {{"per_layer_token_embd.weight", FindCodec("F16"), {160, kRealTableRows}}}));
  const std::vector<int64_t> rows = {16'410'909, 300'984'276, kRealTableRows - 1};
  for (const int64_t row : rows) {
    const std::vector<uint16_t> values(160, FloatToHalf(static_cast<float>(row % 1000)));
    ASSERT_OK(writer->Write(0, row * 320, {reinterpret_cast<const uint8_t*>(values.data()), 320}));
  }
  ASSERT_OK(writer->Commit());

  const Host host({{"ram", "64M"}, {"table", folder_ / "table.gguf"}}, folder_ / "model.gguf");
  std::vector<int64_t> wanted(16);
  ASSERT_OK(
      ToStatus(tierline_ngram_rows(host.model(), std::array{9707}.data(), 0, 1, wanted.data())));
  wanted.push_back(kRealTableRows - 1);
  ASSERT_OK_AND_ASSIGN(const auto y, host.Rows("per_layer_token_embd", wanted));
  for (size_t i = 0; i < y.size(); ++i)
    ASSERT_EQ(y[i], i < 160 ? 909 : i / 160 == 15 ? 276 : i / 160 == 16 ? 535 : 0) << i;
}

TEST_F(OperationsTest, NGramRowsOfAChunkedPromptEqualTheWhole) {
  const Host host({{"ram", "least"}});
  const std::vector<int32_t> tokens = {5, 9, 2, 7, 7, 100, 2, 2, 3, 8, 1};
  std::vector<int64_t> whole(tokens.size() * 16);
  ASSERT_OK(ToStatus(
      tierline_ngram_rows(host.model(), tokens.data(), 0, std::ssize(tokens), whole.data())));
  for (int64_t split = 1; split < std::ssize(tokens); ++split) {
    std::vector<int64_t> chunked(whole.size());
    const int64_t context = std::min<int64_t>(split, 7);
    ASSERT_OK(ToStatus(tierline_ngram_rows(host.model(), tokens.data(), 0, split, chunked.data())));
    ASSERT_OK(ToStatus(tierline_ngram_rows(host.model(), &tokens[split - context], context,
                                           std::ssize(tokens) - split, &chunked[split * 16])));
    EXPECT_EQ(chunked, whole);
  }
}

TEST_F(OperationsTest, BadArgumentsAreErrors) {
  const Host host({{"ram", "least"}});
  const std::vector<float> x(Tiny::kWidth);
  std::vector<float> y(100'000);
  const auto matmul = [&](int32_t weight, int64_t rows, int64_t tokens, int64_t cols) {
    const tierline_product product{weight, rows, y.data()};
    return ToStatus(tierline_matmul(host.model(), &product, 1, x.data(), tokens, cols));
  };
  EXPECT_THAT(matmul(-1, 7, 1, 640), FailsWith("there is no weight -1"));
  EXPECT_THAT(matmul(host.Id("blk.0.ssm_alpha"), 7, 1, 600),
              FailsWith("has 7 outputs and 640 inputs, not 7 and 600"));
  EXPECT_THAT(matmul(host.Id("blk.0.ssm_alpha"), 7, -1, 640), FailsWith("out of range"));
  EXPECT_THAT(matmul(host.Id("blk.0.ffn_up_exps"), 128, 1, 640),
              FailsWith("ask for them by layer"));
  ASSERT_OK(matmul(host.Id("blk.0.ssm_alpha"), 7, 0, 640));
  EXPECT_THAT(host.Matmul({"output", "output"}, x), FailsWith("named twice"));
  EXPECT_THAT(host.Experts(3, x, {0}), FailsWith("layer 3 has no routed experts"));
  EXPECT_THAT(host.Experts(0, x, {48}), FailsWith("there is no expert 48"));
  EXPECT_THAT(host.Rows("token_embd", {Tiny::kVocabulary}), FailsWith("there is no row 6000"));
  EXPECT_THAT(host.Rows("blk.0.attn_qkv", {0}), FailsWith("stored rotated"));
  EXPECT_THAT(ToStatus(tierline_rows(nullptr, 0, nullptr, 0, nullptr)), FailsWith("is null"));
  EXPECT_THAT(ToStatus(tierline_ngram_rows(host.model(), std::array{6000}.data(), 0, 1,
                                           std::array<int64_t, 16>().data())),
              FailsWith("there is no token 6000"));
  api::Options options;
  for (const auto& setting : api::Settings{
           {"rma", "1G"}, {"ram", "lots"}, {"threads", "0"}, {"pin", "head"}, {"isa", "mmx"}}) {
    EXPECT_THAT(ToStatus(api::MakeOptions({setting}, options).release()), FailsWith(setting.first));
  }
}

}  // namespace
}  // namespace tierline
