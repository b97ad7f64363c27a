#include <future>
#include <numeric>

#include "io/manifest.h"
#include "tests/runtime/host.h"

namespace tierline {
namespace {

void ExpectFileBytes(const std::vector<tierline_view>& views,
                     const std::filesystem::path& path = TinyModelPath()) {
  const std::string file = ReadFile(path);
  const Manifest manifest = *Manifest::Open(path);
  for (const tierline_view& view : views) {
    for (int part = 0; part < view.parts; ++part) {
      const Extent extent = manifest.weights[view.weight].RowExtent(
          std::max(view.expert, 0), part, view.first_row, view.first_row + view.rows);
      ASSERT_EQ(view.bytes[part], extent.bytes);
      EXPECT_EQ(std::memcmp(view.data[part], &file[extent.offset], extent.bytes), 0);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(view.data[part]) % kPageBytes, extent.lead());
    }
  }
}

TEST(LeaseTest, GivesTheFilesBytesWhereverTheyLive) {
  for (const char* ram : {"least", "least+16", "1G"}) {
    const Host host({{"ram", ram}});
    for (int layer = 0; layer < Tiny::kLayers; ++layer) {
      ASSERT_OK_AND_ASSIGN(const api::Lease lease, host.Lease(layer, {47, 3, 3, 20}));
      ASSERT_OK_AND_ASSIGN(const auto views, AllViews(lease.get()));
      EXPECT_EQ(views.size(), layer == 2 ? 6 : 9);
      ExpectFileBytes(views);
    }
    api::Lease band;
    ASSERT_EQ(
        api::Make(band, tierline_lease_rows, host.model(), host.Id("blk.0.attn_qkv"), 160, 320, 0),
        nullptr);
    ASSERT_OK_AND_ASSIGN(const auto views, AllViews(band.get()));
    ASSERT_EQ(views.size(), 1);
    EXPECT_EQ(std::tuple(views[0].expert, views[0].first_row, views[0].rows, views[0].parts),
              std::tuple(-1, 160, 320, 3));
    ExpectFileBytes(views);
  }
}

TEST(LeaseTest, ServesTypesAndBiasesThatOperationsRefuse) {
  const TempFolder folder;
  Blueprint blueprint;
  blueprint.weights = {{"blk.0.ffn_up_exps.weight", FindCodec("MXFP4"), {Tiny::kWidth, 64, 8}},
                       {"blk.0.ffn_up_exps.bias", FindCodec("F32"), {64, 8}},
                       {"output.weight", FindCodec("Q4_K"), {256, 9}}};
  ASSERT_OK(WriteModel(blueprint, folder / "stock.gguf"));
  const Host host({{"ram", "least"}, {"pin", "expert=nvme"}}, folder / "stock.gguf");
  const std::vector<float> x(Tiny::kWidth);
  EXPECT_THAT(host.Experts(0, x, {1}),
              FailsWith("is MXFP4, for which Tierline has no kernel; lease it"));
  EXPECT_THAT(host.Matmul({"output"}, x), FailsWith("is Q4_K"));
  ASSERT_OK_AND_ASSIGN(const api::Lease lease, host.Lease(0, {5}));
  ASSERT_OK_AND_ASSIGN(const auto views, AllViews(lease.get()));
  ASSERT_EQ(views.size(), 2);
  EXPECT_EQ(views[0].bytes[0], 64 * 20 * 17);
  EXPECT_EQ(views[1].bytes[0], 64 * 4);
  ExpectFileBytes(views, folder / "stock.gguf");
}

TEST(LeaseTest, IsGrantedWholeOrNotAtAllAndNeverBlocksOperations) {
  const Host host({{"ram", "least"}, {"pin", "expert=nvme"}});
  const auto code = [](const auto& result) {
    return static_cast<tierline_code>(result.status().code());
  };
  std::vector<int32_t> most = {0, 1, 2, 3};
  for (int32_t next = 20; most.push_back(next), host.Lease(2, most).ok();) ++next;
  EXPECT_EQ(code(host.Lease(2, most)), TIERLINE_OVER_BUDGET);
  most.pop_back();
  ASSERT_OK_AND_ASSIGN(api::Lease held, host.Lease(2, most));
  ASSERT_OK_AND_ASSIGN(const auto views, AllViews(held.get()));
  EXPECT_EQ(code(host.Lease(2, {3, 4}, 5)), TIERLINE_BUSY);
  ASSERT_OK(host.Lease(2, {3, 2}).status());
  ASSERT_OK(host.Experts(2, std::vector<float>(Tiny::kWidth), {10, 11, 12, 13, 2}).status());
  ExpectFileBytes(views);

  auto waiter =
      std::async(std::launch::async, [&] { return host.Lease(2, {4, 5, 6, 7}, 60'000).status(); });
  held.reset();
  ASSERT_OK(waiter.get());
}

TEST(LeaseTest, OutlivesItsModelAndMayBeDroppedWhileLoading) {
  Host host({{"ram", "least"}}, TinyModelPath(), {std::make_unique<UnrulyReader>(1)});
  ASSERT_OK(host.Lease(2, {0, 1, 2, 3}).status());
  ASSERT_OK_AND_ASSIGN(const api::Lease lease, host.Lease(2, {4, 5, 6, 7}));
  ASSERT_OK(ToStatus(tierline_prefetch_rows(host.model(), host.Id("token_embd"),
                                            std::array<int64_t, 2>{1, 999}.data(), 2)));
  host.Close();
  ASSERT_OK_AND_ASSIGN(const auto views, AllViews(lease.get()));
  EXPECT_EQ(views.size(), 8);
  ExpectFileBytes(views);
}

TEST(SlotsTest, EachExpertIsWhereTheHostWasToldToCopyIt) {
  const Host host({{"ram", "1G"}});
  constexpr int kSlots = 20;
  api::Slots slots;
  ASSERT_OK(ToStatus(api::Make(slots, tierline_slots_create, host.model(), kSlots).release()));
  std::vector<std::pair<int, int32_t>> held(kSlots, {-1, -1});
  Random random(3);
  for (int call = 0; call < 500; ++call) {
    const int layer = call % Tiny::kLayers;
    std::vector<int32_t> ids(random.Below(kSlots + 1));
    for (int32_t& id : ids) id = static_cast<int32_t>(random.Below(24));
    std::vector<int32_t> places(ids.size());
    std::vector<int32_t> absent(ids.size());
    int64_t count = 0;
    ASSERT_OK(ToStatus(tierline_slots_place(slots.get(), layer, ids.data(), std::ssize(ids),
                                            places.data(), absent.data(), &count)));
    for (const int32_t id : std::span(absent).first(count))
      held.at(places[std::ranges::find(ids, id) - ids.begin()]) = {layer, id};
    for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(held.at(places[i]), std::pair(layer, ids[i]));
  }
  EXPECT_GT(host.Count(TIERLINE_EXPERT, TIERLINE_VRAM_HITS), 0);

  std::vector<int32_t> too_many(kSlots + 1);
  std::iota(too_many.begin(), too_many.end(), 0);
  std::vector<int32_t> out(too_many.size());
  int64_t count = 0;
  EXPECT_THAT(ToStatus(tierline_slots_place(slots.get(), 0, too_many.data(), kSlots + 1, out.data(),
                                            out.data(), &count)),
              FailsWith("21 experts cannot be in 20 slots"));
}

}  // namespace
}  // namespace tierline
