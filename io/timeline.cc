#include "io/timeline.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "io/atomic_file.h"

namespace tierline {
namespace {

// Perfetto wants no overlap within a thread, so a track gets as many rows as it needs.
class Rows {
 public:
  // Appends the row's name to `json` when it is new.
  size_t For(const Timeline::Event& event, std::string& json) {
    const auto [found, is_new] = tracks_.try_emplace(event.track, Track{tracks_.size()});
    auto& [number, ends] = found->second;
    const size_t row =
        std::ranges::find_if(ends, [&](int64_t end) { return end <= event.start; }) - ends.begin();
    const size_t thread = 1000 * (number + 1) + row;
    if (row == ends.size()) {
      ends.emplace_back();
      absl::StrAppendFormat(
          &json, R"(,{"ph":"M","name":"thread_name","pid":1,"tid":%d,"args":{"name":"%s"}})",
          thread, event.track);
    }
    ends[row] = event.end;
    return thread;
  }

 private:
  struct Track {
    size_t number;
    std::vector<int64_t> ends = {};
  };
  std::map<std::string_view, Track> tracks_;
};

}  // namespace

int64_t Timeline::Now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Timeline::Add(const Event& event) {
  const absl::MutexLock lock(&mutex_);
  events_[added_++ % most_events_] = event;
}

absl::Status Timeline::Save(const std::filesystem::path& path) {
  TIERLINE_ASSIGN(const auto file, AtomicFile::Create(path, AtomicFile::kShared));
  const absl::MutexLock lock(&mutex_);
  const auto events = std::span(events_).first(added_ = std::min(added_, most_events_));
  std::ranges::sort(events, {}, &Event::start);
  std::string json =
      R"({"traceEvents":[{"ph":"M","name":"process_name","pid":1,"args":{"name":"Tierline"}})";
  Rows rows;
  for (const Event& event : events) {
    const size_t thread = rows.For(event, json);
    absl::StrAppendFormat(&json,
                          ",\n"
                          R"({"ph":"X","name":"%s","pid":1,"tid":%d,"ts":%.3f,"dur":%.3f)",
                          event.name, thread,
                          static_cast<double>(event.start - events[0].start) / 1e3,
                          static_cast<double>(event.end - event.start) / 1e3);
    if (event.bytes > 0) absl::StrAppendFormat(&json, R"(,"args":{"bytes":%d})", event.bytes);
    if (event.layer >= 0) absl::StrAppendFormat(&json, R"(,"args":{"layer":%d})", event.layer);
    json += '}';
    if (json.size() > 100'000) TIERLINE_TRY(file->Append(std::exchange(json, {})));
  }
  TIERLINE_TRY(file->Append(json + "]}\n"));
  TIERLINE_TRY(file->Commit());
  added_ = 0;
  return absl::OkStatus();
}

}  // namespace tierline
