#include "tools/command/replay_kv.h"

#include <algorithm>
#include <numeric>

#include "io/sizes.h"
#include "tools/command/api_status.h"
#include "tools/command/terminal.h"

namespace tierline {
namespace {

// Qwen3.8-Flash-Next reads 512 blocks a layer. With 8,192 of them cached, 96% is the lowest hit
// rate that has been reported. So 4% of the choices are fresh, and the rest come from recent ones.
constexpr int64_t kChosenBlocks = 512;
constexpr int64_t kFreshBlocks = 20;
constexpr int64_t kRecentBlocks = 4096;

}  // namespace

absl::StatusOr<KvWorkload> KvWorkload::Make(tierline_model* model, const Script& script,
                                            int64_t context, uint64_t seed) {
  KvWorkload workload(context, seed);
  std::vector<tierline_kv_lane> lanes;
  for (const Step& step : script.steps) {
    if (step.kind != Step::Kind::kAttention) continue;
    // Values are as wide as keys.
    const int64_t row_bytes =
        RoundUp(4 * tierline_describe_weight(model, step.weights[0])->rows, 16);
    lanes.push_back({row_bytes, kBlockRows, 1});
    workload.lanes_.push_back(
        {row_bytes, step.weights.size() > 1 && workload.blocks_ > 2 * kChosenBlocks});
  }
  if (lanes.empty())
    return BadArgument("--ctx needs a layer of attention with a key matrix of its own");
  TIERLINE_TRY(
      ToStatus(tierline_kv_define(model, lanes.data(), static_cast<int32_t>(lanes.size()), 0, 0)));
  TIERLINE_TRY(ToStatus(api::Make(workload.sequence_, tierline_sequence_create, model)));

  constexpr int64_t kOffsets = 65536;
  std::vector<uint8_t> bytes(kMiB + kOffsets);
  workload.random_.Fill(bytes);
  ProgressLine line("filling KV");
  const int64_t step = kMiB / std::ranges::max(lanes, {}, &tierline_kv_lane::row_bytes).row_bytes;
  for (int64_t done = 0; done < context; done += step) {
    for (int32_t lane = 0; lane < std::ssize(lanes); ++lane) {
      TIERLINE_TRY(ToStatus(tierline_kv_append(workload.sequence(), lane,
                                               &bytes[workload.random_.Below(kOffsets)],
                                               std::min(step, context - done))));
    }
    line.Update(done, context);
  }
  return workload;
}

int64_t KvWorkload::token_bytes() const {
  int64_t bytes = 0;
  for (const Lane& lane : lanes_) bytes += lane.row_bytes;
  return bytes;
}

std::span<const int64_t> KvWorkload::NextBlocks(int number) {
  std::vector<int64_t>& lately = lanes_[number].lately;
  if (!lanes_[number].sparse) {
    lately.resize(blocks_);
    std::iota(lately.begin(), lately.end(), 0);
    return lately;
  }
  // The fresh blocks go first, and a shuffle picks the others.
  const int64_t fresh = lately.empty() ? kChosenBlocks : kFreshBlocks;
  for (int64_t i = 0; i < fresh; ++i) {
    const int64_t block = random_.Below(blocks_);
    auto found = std::ranges::find(lately, block);
    if (found - lately.begin() < i) {
      --i;
      continue;
    }
    if (found == lately.end() && std::ssize(lately) < kRecentBlocks) {
      found = lately.insert(found, block);
    } else if (found == lately.end()) {
      *(found = lately.begin() + kChosenBlocks + random_.Below(kRecentBlocks - kChosenBlocks)) =
          block;
    }
    std::swap(lately[i], *found);
  }
  for (int64_t i = fresh; i < kChosenBlocks; ++i)
    std::swap(lately[i], lately[i + random_.Below(std::ssize(lately) - i)]);
  return std::span(lately).first(kChosenBlocks);
}

}  // namespace tierline
