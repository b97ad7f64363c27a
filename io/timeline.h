// The latest reads, copies and kernels, for Perfetto.
#pragma once

#include <absl/synchronization/mutex.h>

#include <filesystem>
#include <span>
#include <vector>

#include "io/status.h"

namespace tierline {

// Thread-safe. With room for no events, it costs a comparison.
class Timeline {
 public:
  struct Event {
    const char* track;  // Both are literals.
    const char* name;
    int64_t start;  // From Now.
    int64_t end;
    int64_t bytes = 0;
    int layer = -1;
  };

  // Records its own lifetime.
  class Span {
   public:
    Span(Timeline& timeline, const char* track, const char* name, int layer = -1)
        : timeline_(timeline), event_{track, name, timeline.on() ? Now() : 0, 0, 0, layer} {}
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() { timeline_.End(event_); }

   private:
    Timeline& timeline_;
    Event event_;
  };

  static int64_t Now();  // In nanoseconds.

  explicit Timeline(int64_t most_events) : most_events_(most_events), events_(most_events) {}

  bool on() const { return most_events_ > 0; }
  void Add(const Event& event);
  // Adds an event that ends now.
  void End(Event event) {
    if (on()) Add((event.end = Now(), event));
  }
  // In the Trace Event format. Empties the timeline.
  absl::Status Save(const std::filesystem::path& path);

 private:
  const int64_t most_events_;
  absl::Mutex mutex_;
  std::vector<Event> events_ ABSL_GUARDED_BY(mutex_);  // A ring.
  int64_t added_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tierline
