// Times a stream's work by the GPU's own clock, with kernels that a graph can capture.
#pragma once

#include "io/timeline.h"
#include "kernels/gpu/arguments.h"
#include "runtime/gpu/gpu.h"

namespace tierline {

enum class GpuWork : uint8_t { kNothing, kMatmul, kExperts, kRows, kUpload, kKv };

// For one thread at a time. Does nothing unless the timeline is on.
class StreamTimeline {
 public:
  // Marks the work that is queued during its lifetime.
  class Span {
   public:
    Span(const StreamTimeline& timeline, GpuWork work) : timeline_(timeline) {
      timeline_.Mark(work);
    }
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() { timeline_.Mark(GpuWork::kNothing); }

   private:
    const StreamTimeline& timeline_;
  };

  absl::Status Start(Gpu& gpu, Stream stream, const char* track, int64_t most_events);
  // Moves what has been marked to the timeline. The stream must be idle.
  void MoveTo(Timeline& timeline);

 private:
  void Mark(GpuWork work) const;
  std::span<gpu::Moment> moments() const;  // The first holds the count.

  Gpu* gpu_ = nullptr;
  Stream stream_ = nullptr;
  const char* track_ = nullptr;
  Arena ring_;
  int64_t offset_ = 0;  // From the GPU's clock to the timeline's.
};

}  // namespace tierline
