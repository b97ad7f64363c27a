// An open model: everything that the C API's handle owns.
#pragma once

#include <absl/synchronization/mutex.h>

#include <filesystem>
#include <memory>

#include "placement/expert_roles.h"
#include "policies/split.h"
#include "runtime/budget_keeper.h"
#include "runtime/gpu/gpu.h"
#include "runtime/gpu/vram_cache.h"
#include "runtime/lookahead.h"
#include "runtime/options.h"
#include "runtime/routing_log.h"
#include "runtime/scratch.h"
#include "runtime/team.h"
#include "runtime/weight_store.h"

namespace tierline {

// Stand-ins for what a model would otherwise make for itself.
struct Seams {
  std::unique_ptr<Reader> reader;
  Device* device = nullptr;
  FreedRange on_vram_freed;
  std::optional<SplitRates> split_rates;  // Held fixed, in place of measured ones.
};

class GpuTier;
class KvTier;

struct Model {
  static absl::StatusOr<std::unique_ptr<Model>> Open(const std::filesystem::path& path,
                                                     const Options& options, Seams seams = {});

  Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  absl::Status CheckHasGpu() const;
  // How many tokens chose these, for a call that does not say.
  int64_t TokensOf(std::span<const int32_t> experts) const {
    return CeilDiv(std::ssize(experts),
                   manifest.experts_used > 0 ? manifest.experts_used : INT32_MAX);
  }
  // Refuses a path that leads to one of the model's files, or to anything but a file.
  absl::Status CheckMayReplace(const std::filesystem::path& path) const;
  absl::StatusOr<uint64_t> Fingerprint();
  Timeline& timeline() const { return store->timeline(); }
  // Each checks an id that came from the host.
  absl::StatusOr<const Weight*> SingleMatrix(int weight) const;
  absl::StatusOr<const ExpertLayer*> Layer(int layer, std::span<const int32_t> experts) const;

  Manifest manifest;
  std::map<int, absl::StatusOr<ExpertRoles>> roles;  // By layer.
  Plan plan;                                         // As at open.
  std::unique_ptr<Device> ram;
  std::unique_ptr<BudgetKeeper> budget;
  std::unique_ptr<WeightStore> store;
  std::unique_ptr<Lookahead> lookahead;
  std::unique_ptr<RoutingLog> routing_log;
  std::unique_ptr<KvTier> kv;
  std::atomic<uint64_t> known_fingerprint = 0;

  // An operation holds `turn` while it uses the team, the scratch arena or the stream cache.
  absl::Mutex turn;
  std::unique_ptr<Team> team;
  Arena scratch;

  std::unique_ptr<GpuTier> gpus;  // Null without any. Last, because its host steps use the rest.
};

}  // namespace tierline
