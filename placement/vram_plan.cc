#include "placement/vram_plan.h"

#include <algorithm>

#include "io/sizes.h"
#include "kernels/gpu/arguments.h"

namespace tierline {
namespace {

constexpr int64_t kDriverBytes = 8 * kMiB;
constexpr int64_t kDriverPageBytes = 2 * kMiB;
constexpr int64_t kPartAlignment = 64;
// A wave this large keeps the link busy, and more would only evict more.
constexpr int64_t kMostWaveExperts = 32;
constexpr int64_t kMostWaveBytes = 64 * kMiB;
// Two waves take at most half of a cache.
constexpr int64_t kWavesInCache = 4;

class VramPlanner {
 public:
  VramPlanner(const Footprints& footprints, const PlanRequest& request)
      : footprints_(footprints),
        manifest_(footprints.manifest),
        request_(request),
        left_(request.vram_bytes) {
    plan_.gpus.resize(left_.size());
    plan_.resident.resize(manifest_.weights.size());
  }

  absl::StatusOr<VramPlan> Run() && {
    if (!left_.empty()) ListLayers();
    TIERLINE_TRY(CheckPins());
    if (left_.empty()) return std::move(plan_);
    TIERLINE_TRY(ReserveTheLeast());
    GrowScratch();
    for (const WeightClass kind : kDenseOrder) {
      ForEachWeight([&](int id, const Weight& weight) {
        if (weight.kind() == kind && IsMultiplied(weight)) TryResident(id);
      });
    }
    if (!FillWithExperts()) TIERLINE_TRY(CacheExperts());
    if (plan_.has_cache()) return std::move(plan_);
    // Rows that are in VRAM spare each token a hand-off.
    ForEachWeight([&](int id, const Weight& weight) {
      if (weight.kind() == WeightClass::kEmbedding) TryResident(id);
    });
    return std::move(plan_);
  }

 private:
  struct Layer {
    int number;
    int64_t bytes = 0;
    int64_t directory_bytes = 0;
  };

  template <class Visit>
  void ForEachWeight(Visit visit) const {
    for (int id = 0; id < std::ssize(manifest_.weights); ++id) visit(id, manifest_.weights[id]);
  }
  bool MayUseVram(WeightClass kind) const {
    const Tier highest = request_.reproducible ? Tier::kVram : request_.choices.highest[kind];
    return request_.pinned[kind].value_or(highest) == Tier::kVram;
  }
  // Hosts lease the small class for their own kernels.
  bool IsMultiplied(const Weight& weight) const {
    return manifest_.IsDense(weight) && weight.kind() != WeightClass::kSmall;
  }
  int64_t least_cache_bytes() const { return kWavesInCache * plan_.largest_expert; }

  void ListLayers() {
    for (const auto& [number, experts] : manifest_.expert_layers) {
      const LayerFootprint& own = footprints_.layers.at(number);
      if (!MayUseVram(WeightClass::kExpert) || !own.fits_gpu) continue;
      Layer& layer = layers_.emplace_back(number, own.vram_bytes);
      layer.directory_bytes =
          RoundUp(experts.count * int64_t{sizeof(gpu::ExpertEntry)}, kPartAlignment);
      plan_.largest_expert = std::max(plan_.largest_expert, own.largest_in_vram);
      plan_.most_experts = std::max(plan_.most_experts, experts.count);
    }
  }

  absl::Status CheckPins() const {
    for (int id = 0; id < std::ssize(manifest_.weights); ++id) {
      const Weight& weight = manifest_.weights[id];
      if (request_.pinned[weight.kind()] != Tier::kVram) continue;
      if (left_.empty())
        return BadArgument("%s is pinned to VRAM, but no GPU is in use", ClassName(weight.kind()));
      const auto layer = footprints_.layers.find(weight.place.layer);
      if (weight.kind() == WeightClass::kExpert
              ? layer == footprints_.layers.end() || !layer->second.fits_gpu
              : !footprints_.weights[id].fits_gpu) {
        return Unsupported("'%s' is pinned to VRAM, but no GPU kernel takes its type and shape",
                           Printable(weight.name));
      }
    }
    return absl::OkStatus();
  }

  // Every chunk of a prompt uploads the experts again, so chunks should be long.
  void GrowScratch() {
    int64_t token_bytes = 1;
    for (const Weight& weight : manifest_.weights) {
      if (IsMultiplied(weight)) token_bytes = std::max(token_bytes, 4 * weight.cols);
    }
    for (const Layer& layer : layers_) {
      int64_t slot = 0;
      for (const int id : manifest_.expert_layers.at(layer.number).weights) {
        const Weight& weight = manifest_.weights[id];
        const bool in_floats = weight.codec->parts.empty() && weight.codec->block_cols == 1;
        slot += 4 * weight.rows + (in_floats ? 4 : 2) * weight.cols;
      }
      token_bytes = std::max(token_bytes, slot * manifest_.experts_used);
    }
    for (size_t gpu = 0; gpu < left_.size(); ++gpu) {
      int64_t& scratch = plan_.gpus[gpu].scratch_bytes;
      const int64_t wanted = RoundUp(request_.choices.chunk_tokens * token_bytes, kPageBytes);
      const int64_t extra =
          std::clamp<int64_t>(wanted - scratch, 0, left_[gpu] / 8) / kPageBytes * kPageBytes;
      scratch += extra;
      left_[gpu] -= extra;
      plan_.chunk_tokens = std::clamp<int64_t>(scratch / token_bytes, 1, plan_.chunk_tokens);
    }
  }

  void TryResident(int id, bool forced = false) {
    const Weight& weight = manifest_.weights[id];
    if (plan_.resident[id] || !MayUseVram(weight.kind()) || !footprints_.weights[id].fits_gpu)
      return;
    const int64_t bytes = footprints_.weights[id].vram_bytes;
    if (!forced && bytes > left_[0]) return;
    left_[0] -= bytes;
    plan_.gpus[0].resident_bytes += bytes;
    plan_.resident_bytes[weight.kind()] += bytes;
    plan_.resident[id] = true;
  }

  absl::Status ReserveTheLeast() {
    ForEachWeight([&](int id, const Weight& weight) {
      if (weight.kind() == WeightClass::kExpert) return;
      if (request_.pinned[weight.kind()] == Tier::kVram ||
          (request_.reproducible && IsMultiplied(weight)))
        TryResident(id, true);
    });
    // Gyro's tables, the rotations' signs, rounding, and a cache's one directory.
    int64_t tables = 64 * kKiB + 4 * std::ssize(manifest_.rotation_signs) +
                     kPartAlignment * std::ssize(manifest_.weights) +
                     plan_.most_experts * int64_t{sizeof(gpu::ExpertEntry)};
    for (const auto& table : manifest_.codec_tables) tables += std::ssize(table);
    for (size_t gpu = 0; gpu < left_.size(); ++gpu) {
      GpuPlan& own = plan_.gpus[gpu];
      if (gpu == 0) own.kv_bytes = request_.kv_vram_bytes / kPageBytes * kPageBytes;
      own.resident_bytes += RoundUp(tables, kPageBytes);
      own.scratch_bytes = std::max(RoundUp(OneTokenBytes(manifest_), kPageBytes), kSelfCheckBytes);
      const int64_t least = own.slab_bytes() + least_cache_bytes() + kDriverBytes +
                            2 * kDriverPageBytes + (gpu == 0 ? request_.host_vram_bytes : 0);
      plan_.least_bytes.push_back(RoundUp(least, kMiB));
      if (request_.vram_bytes[gpu] < plan_.least_bytes[gpu]) {
        return OverBudget(
            "a VRAM budget of %s cannot run this model%s; the smallest that can is %d MiB",
            FormatSize(request_.vram_bytes[gpu]), request_.reproducible ? " reproducibly" : "",
            plan_.least_bytes[gpu] / kMiB);
      }
      left_[gpu] = request_.vram_bytes[gpu] - least;
    }
    return absl::OkStatus();
  }

  int64_t RoomForExperts(size_t gpu) const { return left_[gpu] + least_cache_bytes(); }

  void MakeResident(const Layer& layer, int gpu) {
    plan_.homes[layer.number] = gpu;
    for (const int id : manifest_.expert_layers.at(layer.number).weights) plan_.resident[id] = true;
    plan_.gpus[gpu].resident_bytes += layer.bytes + layer.directory_bytes;
    plan_.resident_bytes[WeightClass::kExpert] += layer.bytes;
    left_[gpu] -= layer.bytes + layer.directory_bytes;
  }

  // The first GPU is filled first, since its layers need no crossing.
  bool FillWithExperts() {
    std::vector<int> homes;
    size_t gpu = 0;
    int64_t used = 0;
    for (const Layer& layer : layers_) {
      const int64_t bytes = layer.bytes + layer.directory_bytes;
      for (; gpu < left_.size() && used + bytes > RoomForExperts(gpu); ++gpu) used = 0;
      if (gpu == left_.size()) return false;
      used += bytes;
      homes.push_back(static_cast<int>(gpu));
    }
    for (size_t i = 0; i < layers_.size(); ++i) MakeResident(layers_[i], homes[i]);
    return true;
  }

  // Each GPU takes layers in proportion to its room, so that all have the same hit rate.
  absl::Status CacheExperts() {
    int64_t all_bytes = 0;
    int64_t all_room = 0;
    for (const Layer& layer : layers_) all_bytes += layer.bytes;
    for (size_t gpu = 0; gpu < left_.size(); ++gpu) all_room += RoomForExperts(gpu);
    if (request_.pinned[WeightClass::kExpert] == Tier::kVram) {
      return OverBudget(
          "the experts are pinned to VRAM and take %s, a layer to a GPU, but %s is left for them",
          FormatSize(all_bytes), FormatSize(all_room));
    }
    std::vector<int64_t> taken(left_.size());
    for (const Layer& layer : layers_) {
      const auto load = [&](size_t gpu) {
        return static_cast<double>(taken[gpu] + layer.bytes) /
               static_cast<double>(RoomForExperts(gpu));
      };
      size_t best = 0;
      for (size_t gpu = 1; gpu < left_.size(); ++gpu) best = load(gpu) < load(best) ? gpu : best;
      taken[best] += layer.bytes;
      plan_.homes[layer.number] = static_cast<int>(best);
    }
    int64_t wave = std::clamp<int64_t>(kMostWaveBytes / plan_.largest_expert, 1, kMostWaveExperts);
    for (size_t gpu = 0; gpu < left_.size(); ++gpu) {
      if (taken[gpu] == 0) continue;
      plan_.gpus[gpu].cache_bytes = RoomForExperts(gpu) / kPartAlignment * kPartAlignment;
      wave = std::min(wave, plan_.gpus[gpu].cache_bytes / least_cache_bytes());
    }
    plan_.most_wave_experts = static_cast<int>(wave);
    return absl::OkStatus();
  }

  const Footprints& footprints_;
  const Manifest& manifest_;
  const PlanRequest& request_;
  VramPlan plan_;
  std::vector<int64_t> left_;  // By GPU, beyond the least cache.
  std::vector<Layer> layers_;  // Those that a GPU will run.
};

}  // namespace

absl::StatusOr<GpuPlan> VramPlan::WithBudget(int gpu, int64_t bytes, int64_t host_bytes,
                                             const Manifest& manifest) const {
  GpuPlan plan = gpus[gpu];
  const int64_t least_cache =
      plan.cache_bytes > 0 ? kWavesInCache * most_wave_experts * largest_expert : 0;
  plan.cache_bytes = 0;
  const int64_t fixed = plan.total_bytes() + host_bytes + (least_cache > 0 ? kDriverPageBytes : 0);
  if (bytes < std::min(fixed + least_cache, gpus[gpu].total_bytes() + host_bytes)) {
    return OverBudget(
        "a VRAM budget of %s cannot hold what this model keeps from its opening; the smallest that "
        "can is %d MiB",
        FormatSize(bytes), CeilDiv(fixed + least_cache, kMiB));
  }
  if (least_cache == 0) return plan;
  int64_t useful = least_cache;
  for (const auto& [layer, home] : homes) {
    for (int expert = 0; home == gpu && expert < manifest.expert_layers.at(layer).count; ++expert)
      useful += VramExpertBytes(manifest, layer, expert);
  }
  plan.cache_bytes =
      std::clamp((bytes - fixed) / kPartAlignment * kPartAlignment, least_cache, useful);
  return plan;
}

int64_t GpuPlan::total_bytes() const {
  return RoundUp(slab_bytes(), kDriverPageBytes) + RoundUp(cache_bytes, kDriverPageBytes) +
         kDriverBytes;
}

absl::StatusOr<VramPlan> VramPlan::Make(const Footprints& footprints, const PlanRequest& request) {
  return VramPlanner(footprints, request).Run();
}

int VramPlan::HomeOf(int layer) const {
  const auto found = homes.find(layer);
  return found != homes.end() ? found->second : -1;
}

int64_t VramPartBytes(const Weight& weight, int index, int part) {
  return RoundUp(weight.matrices[index].parts[part].bytes, kPartAlignment);
}

int64_t VramMatrixBytes(const Weight& weight, int index) {
  int64_t bytes = 0;
  for (int part = 0; part < weight.codec->part_count(); ++part)
    bytes += VramPartBytes(weight, index, part);
  return bytes;
}

int64_t VramExpertBytes(const Manifest& manifest, int layer, int expert) {
  int64_t bytes = 0;
  for (const int id : manifest.expert_layers.at(layer).weights)
    bytes += VramMatrixBytes(manifest.weights[id], expert);
  return bytes;
}

int64_t OneTokenBytes(const Manifest& manifest) {
  const auto vectors = [](const Weight& weight) { return 4 * (weight.rows + weight.cols) + 256; };
  int64_t most = 0;
  for (const Weight& weight : manifest.weights) {
    const bool only_rows = !manifest.IsDense(weight);
    most = std::max(most, only_rows ? 4 * weight.cols + 256 : vectors(weight));
  }
  for (const auto& [number, layer] : manifest.expert_layers) {
    int64_t slot = 0;
    for (const int id : layer.weights) slot += vectors(manifest.weights[id]);
    most = std::max(most, 2 * slot * std::max(manifest.experts_used, 16) + 16 * layer.count);
  }
  return most + 4 * kKiB;
}

}  // namespace tierline
