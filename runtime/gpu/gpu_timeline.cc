#include "runtime/gpu/gpu_timeline.h"

#include <algorithm>

namespace tierline {

std::span<gpu::Moment> StreamTimeline::moments() const {
  return {reinterpret_cast<gpu::Moment*>(ring_.data()), ring_.size() / sizeof(gpu::Moment)};
}

void StreamTimeline::Mark(GpuWork work) const {
  if (ring_.size() == 0) return;
  gpu_->Launch(stream_, gpu_->kernels().vectors.mark, {},
               gpu::Mark{moments().data(), std::ssize(moments()) - 1, static_cast<int64_t>(work)});
}

absl::Status StreamTimeline::Start(Gpu& gpu, Stream stream, const char* track,
                                   int64_t most_events) {
  if (most_events == 0) return absl::OkStatus();
  gpu_ = &gpu;
  stream_ = stream;
  track_ = track;
  TIERLINE_ASSIGN(ring_, gpu.AllocatePinned((most_events + 1) * int64_t{sizeof(gpu::Moment)}));
  // The quickest answer shows best how the two clocks stand.
  offset_ = INT64_MAX;
  for (int trial = 0; trial < 4; ++trial) {
    moments()[0] = {};
    Mark(GpuWork::kNothing);
    TIERLINE_TRY(gpu.Finish(stream));
    offset_ = std::min(offset_, Timeline::Now() - moments()[1].nanoseconds);
  }
  return absl::OkStatus();
}

void StreamTimeline::MoveTo(Timeline& timeline) {
  if (ring_.size() == 0) return;
  constexpr std::array kNames = {"", "matmul", "experts", "rows", "upload", "KV"};
  const auto ring = moments().subspan(1);
  const int64_t count = std::exchange(moments()[0].label, 0);
  for (int64_t i = std::max<int64_t>(count - std::ssize(ring), 0); i + 1 < count; ++i) {
    const gpu::Moment& start = ring[i % ring.size()];
    if (start.label != 0) {
      timeline.Add({track_, kNames[start.label], start.nanoseconds + offset_,
                    ring[(i + 1) % ring.size()].nanoseconds + offset_});
    }
  }
}

}  // namespace tierline
