// An open model: everything that the C API's handle owns.
#pragma once

#include <absl/synchronization/mutex.h>

#include <filesystem>
#include <memory>

#include "runtime/options.h"
#include "runtime/team.h"
#include "runtime/weight_store.h"

namespace tierline {

// Hands out the scratch arena to one operation, front to back.
class Scratch {
 public:
  explicit Scratch(const Arena& arena) : next_(arena.data()), left_(arena.size()) {}

  // What rounding can cost, beyond the bytes asked for, in this many calls of Take.
  static constexpr int64_t Slack(int64_t takes) { return takes * kAlignment; }
  int64_t left() const { return left_; }

  template <class T>
  T* Take(int64_t count) {
    const int64_t bytes = RoundUp(count * int64_t{sizeof(T)}, kAlignment);
    left_ -= bytes;
    return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes));
  }

 private:
  static constexpr int64_t kAlignment = 64;
  uint8_t* next_;
  int64_t left_;
};

// Stand-ins for what a model would otherwise make for itself.
struct Seams {
  std::unique_ptr<Reader> reader;
  Device* device = nullptr;
};

struct Model {
  static absl::StatusOr<std::unique_ptr<Model>> Open(const std::filesystem::path& path,
                                                     const Options& options, Seams seams = {});

  // Each checks an id that came from the host.
  absl::StatusOr<const Weight*> SingleMatrix(int weight) const;
  absl::StatusOr<const ExpertLayer*> Layer(int layer, std::span<const int32_t> experts) const;

  Manifest manifest;
  Plan plan;
  std::unique_ptr<WeightStore> store;

  // An operation holds `turn` while it uses the team, the scratch arena or the stream cache.
  absl::Mutex turn;
  std::unique_ptr<Team> team;
  Arena scratch;
};

absl::Status CheckComputable(const Weight& weight);

}  // namespace tierline
