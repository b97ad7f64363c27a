// Ten times the job may take about ten times the work and the memory. Work is counted in basic
// blocks of the library above the kernels, so no clock is involved.
#include <numeric>

#include "io/gguf_writer.h"
#include "io/sizes.h"
#include "tests/runtime/host.h"
#include "tests/stress/failing_allocation.h"
#include "tests/support/split_model.h"

namespace {

thread_local int64_t blocks_run = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,clang-diagnostic-unknown-attributes): GCC's hook.
extern "C" [[gnu::no_sanitize_coverage, gnu::no_sanitize("address", "undefined")]] void
__sanitizer_cov_trace_pc() {
  ++blocks_run;
}
// NOLINTEND(bugprone-reserved-identifier,clang-diagnostic-unknown-attributes)

namespace tierline {
namespace {

class ScalingTest : public testing::Test {
 protected:
  // Counts `job` under a name. Each is run at the usual size and then at ten times that.
  void Count(const std::string& name, absl::FunctionRef<void()> job) {
    const Cost before{blocks_run, RequestedBytes()};
    job();
    const Cost cost{blocks_run - before.blocks, RequestedBytes() - before.bytes};
    const auto [usual, is_first] = usual_.emplace(name, cost);
    if (is_first) return;
    const double work =
        static_cast<double>(cost.blocks) / static_cast<double>(usual->second.blocks);
    const double bytes =
        static_cast<double>(cost.bytes + 1) / static_cast<double>(usual->second.bytes + 1);
    absl::PrintF("%s: %.1f times the work, %.1f times the heap\n", name, work, bytes);
    // Sorting takes 10 log 10 n / log n times as long, and a list that doubles can be half empty.
    EXPECT_LT(work, 14) << name;
    EXPECT_LT(bytes, 20) << name;
  }

  // The reader's order is seeded, and guessing would depend on clocks.
  static std::unique_ptr<Host> OpenCounted(api::Settings settings,
                                           const std::filesystem::path& path) {
    settings.insert(settings.end(), {{"threads", "1"}, {"prediction", "off"}});
    return std::make_unique<Host>(settings, path, Seams{std::make_unique<UnrulyReader>(1, false)});
  }
  static void RunExperts(const Host& host, int layer, std::span<const int32_t> ids) {
    const int64_t tokens = std::ssize(ids) / Smallest::kTopK;
    const std::vector<float> x(tokens * Smallest::kWidth, 1);
    const std::vector<float> weights(ids.size(), 1);
    std::vector<float> y(x.size());
    ASSERT_OK(ToStatus(tierline_experts(host.model(), layer, x.data(), tokens, Smallest::kWidth,
                                        ids.data(), weights.data(), Smallest::kTopK, y.data())));
  }

  const TempFolder folder_;

 private:
  struct Cost {
    int64_t blocks;
    int64_t bytes;
  };
  std::map<std::string, Cost> usual_;
};

TEST_F(ScalingTest, Experts) {
  for (const int count : {512, 5120}) {
    const Blueprint model = SmallestBlueprint(count);
    const std::filesystem::path path = folder_ / "zeros.gguf";
    ASSERT_OK(GgufWriter::Create(path, model.metadata, model.Tensors()).value()->Commit());
    std::vector<int32_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    std::unique_ptr<Host> host;
    Count("open", [&] { host = OpenCounted({{"ram", "least"}}, path); });
    const int64_t least = host->LeastRam();
    // A third of the experts fit.
    ASSERT_OK(host->SetRam(least + 16 * kKiB * count));
    Count("a prompt through every expert", [&] {
      for (const int layer : {0, 1, 0}) RunExperts(*host, layer, all);
    });
    Count("20 tokens", [&] {
      for (int call = 0; call < 40; ++call)
        RunExperts(*host, call % 2, std::span(all).subspan(call * count / 41, Smallest::kTopK));
    });
    Count("a larger budget", [&] { ASSERT_OK(host->SetRam(least + 32 * kKiB * count)); });
    Count("a lease of a whole layer",
          [&] { ASSERT_OK(AllViews(host->Lease(0, all)->get()).status()); });
    Count("a smaller budget", [&] { ASSERT_OK(host->SetRam(host->LeastRam())); });
    Count("a hint of a whole layer", [&] {
      ASSERT_OK(host->SetRam(least + 64 * kKiB * count));
      ASSERT_OK(ToStatus(tierline_prefetch_experts(host->model(), 1, all.data(), count)));
      RunExperts(*host, 1, all);
    });
    Count("close", [&] { host.reset(); });
  }
}

TEST_F(ScalingTest, Shards) {
  for (const int count : {100, 1000}) {
    ASSERT_OK(WriteModel(PaddedForShards(SmallestBlueprint(8), count), folder_ / "whole.gguf"));
    const auto shards = SplitModel(folder_ / "whole.gguf", folder_.path());
    Count("open and close", [&] { OpenCounted({{"ram", "1G"}}, shards[0]); });
  }
}

TEST_F(ScalingTest, Prompt) {
  for (const int64_t tokens : {2048, 20'480}) {
    const auto host = OpenCounted({{"ram", "least+2"}}, SmallestModelPath());
    Random random(1);
    std::vector<int32_t> ids(tokens * Smallest::kTopK);
    for (int32_t& id : ids) id = static_cast<int32_t>(random.Below(Smallest::kExperts));
    std::vector<int64_t> rows(2 * tokens);
    for (int64_t& row : rows) row = random.Below(3000);
    Count("experts", [&] { RunExperts(*host, 0, ids); });
    Count("a matrix", [&] {
      ASSERT_OK(
          host->Matmul({"blk.0.attn_q"}, std::vector<float>(tokens * Smallest::kWidth)).status());
    });
    for (const char* table : {"token_embd", "ple_ngram_embd"})
      Count(table, [&] { ASSERT_OK(host->Rows(table, rows).status()); });
  }
}

TEST_F(ScalingTest, Context) {
  for (const int64_t tokens : {8192, 81'920}) {
    const auto host = OpenCounted({{"ram", "1G"}, {"kv-ram", "32M"}}, SmallestModelPath());
    constexpr tierline_kv_lane kLane{64, 4, 1};
    ASSERT_OK(ToStatus(tierline_kv_define(host->model(), &kLane, 1, 0, 0)));
    api::Sequence sequence;
    ASSERT_EQ(api::Make(sequence, tierline_sequence_create, host->model()), nullptr);
    std::vector<uint8_t> bytes(tokens * kLane.row_bytes);
    std::vector<int64_t> blocks(tokens / kLane.block_rows);
    std::iota(blocks.begin(), blocks.end(), 0);
    Count("append a token at a time", [&] {
      for (int64_t token = 0; token < tokens; ++token)
        ASSERT_EQ(tierline_kv_append(sequence.get(), 0, bytes.data(), 1), nullptr);
    });
    Count("gather", [&] {
      ASSERT_EQ(
          tierline_kv_gather(sequence.get(), 0, blocks.data(), std::ssize(blocks), bytes.data()),
          nullptr);
    });
    Count("fork, park and free", [&] {
      api::Sequence child;
      ASSERT_EQ(api::Make(child, tierline_sequence_fork, sequence.get()), nullptr);
      ASSERT_EQ(tierline_sequence_park(child.get(), (folder_ / "parked").c_str()), nullptr);
    });
  }
}

}  // namespace
}  // namespace tierline
