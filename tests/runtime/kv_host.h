// A KV sequence through the C API, beside plain vectors that say what it should hold.
#pragma once

#include <map>

#include "tests/runtime/host.h"

namespace tierline {

inline constexpr std::array<tierline_kv_lane, 3> kTestLanes = {
    {{2048, 4, 1}, {1088, 4, 1}, {256, 32, 4}}};
inline constexpr int64_t kTestStateBytes = 20'000;
inline constexpr int kTestCheckpoints = 3;

struct TestSequence {
  explicit TestSequence(const Host& host) {
    EXPECT_EQ(api::Make(handle, tierline_sequence_create, host.model()), nullptr);
  }

  int64_t tokens() const { return std::ssize(lanes[0]) / kTestLanes[0].row_bytes; }
  static int64_t BlockBytes(int lane) {
    return kTestLanes[lane].row_bytes * kTestLanes[lane].block_rows;
  }
  int64_t Blocks(int lane) const { return CeilDiv(std::ssize(lanes[lane]), BlockBytes(lane)); }

  absl::Status Grow(int64_t count, Random& random) {
    const int64_t end = tokens() + count;
    for (int lane = 0; lane < 3; ++lane) {
      const int64_t row_bytes = kTestLanes[lane].row_bytes;
      std::vector<uint8_t> rows(end / kTestLanes[lane].tokens_per_row * row_bytes -
                                lanes[lane].size());
      random.Fill(rows);
      TIERLINE_TRY(ToStatus(
          tierline_kv_append(handle.get(), lane, rows.data(), std::ssize(rows) / row_bytes)));
      lanes[lane].insert(lanes[lane].end(), rows.begin(), rows.end());
    }
    return absl::OkStatus();
  }

  std::vector<uint8_t> Expected(int lane, std::span<const int64_t> blocks) const {
    std::vector<uint8_t> bytes(blocks.size() * BlockBytes(lane));
    for (size_t i = 0; i < blocks.size(); ++i) {
      const auto rest = std::span(lanes[lane]).subspan(blocks[i] * BlockBytes(lane));
      std::copy_n(rest.begin(), std::min(BlockBytes(lane), std::ssize(rest)),
                  &bytes[i * BlockBytes(lane)]);
    }
    return bytes;
  }

  // The last block, and random ones that may repeat.
  std::vector<int64_t> SomeBlocks(int lane, int64_t count, Random& random) const {
    std::vector<int64_t> blocks(Blocks(lane) > 0 ? count : 0, Blocks(lane) - 1);
    for (size_t i = 1; i < blocks.size(); ++i) blocks[i] = random.Below(Blocks(lane));
    return blocks;
  }

  absl::Status Check(int64_t count, Random& random) const {
    for (int lane = 0; lane < 3; ++lane) {
      const std::vector<int64_t> blocks = SomeBlocks(lane, count, random);
      std::vector<uint8_t> got(blocks.size() * BlockBytes(lane), 0xEE);
      TIERLINE_TRY(ToStatus(
          tierline_kv_gather(handle.get(), lane, blocks.data(), std::ssize(blocks), got.data())));
      if (got != Expected(lane, blocks) ||
          tierline_sequence_rows(handle.get(), lane) * kTestLanes[lane].row_bytes !=
              std::ssize(lanes[lane]))
        return BadArgument("lane %d is wrong", lane);
    }
    return absl::OkStatus();
  }

  absl::Status RollBack(int64_t wanted, int64_t expected) {
    int64_t kept = -1;
    TIERLINE_TRY(ToStatus(tierline_sequence_roll_back(handle.get(), wanted, &kept)));
    for (int lane = 0; lane < 3; ++lane)
      lanes[lane].resize(expected / kTestLanes[lane].tokens_per_row * kTestLanes[lane].row_bytes);
    states.erase(states.upper_bound(expected), states.end());
    return kept == expected ? absl::OkStatus() : BadArgument("%d tokens were kept", kept);
  }

  api::Sequence handle;
  std::array<std::vector<uint8_t>, 3> lanes;
  std::map<int64_t, std::vector<uint8_t>> states;
};

inline void DefineKv(const Host& host, bool with_state) {
  ASSERT_OK(ToStatus(tierline_kv_define(host.model(), kTestLanes.data(), 3,
                                        with_state ? kTestStateBytes : 0, kTestCheckpoints)));
}

}  // namespace tierline
