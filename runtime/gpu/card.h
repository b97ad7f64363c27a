// One GPU's share of a model: its slab of VRAM, the weights that stay there, and its streams.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <vector>

#include "placement/expert_roles.h"
#include "runtime/gpu/gpu_timeline.h"
#include "runtime/gpu/launcher.h"
#include "runtime/weight_store.h"

namespace tierline {

// Marks a point in one stream for another to wait for.
struct Signal {
  static absl::StatusOr<Signal> On(Gpu& gpu);
  void Raise(Stream stream) const { gpu->Record(event, stream); }

  Gpu* gpu;
  Event event;
};

// A stream with a signal of its own.
struct Lane {
  static absl::StatusOr<Lane> On(Gpu& gpu);
  void Await(const Signal& other) const { signal.gpu->Wait(stream, other.event); }
  // What is queued here from now on comes after all that `other` has queued so far.
  void Follow(const Lane& other) const;

  Stream stream;
  Signal signal;
};

class Card {
 public:
  struct Layer {
    ExpertRoles roles;
    ExpertMatrices shapes;
    int experts;
    gpu::ExpertEntry* directory;
  };

  // Checks the kernels that GPU number `index` of the plan will use, and loads its weights.
  static absl::StatusOr<std::unique_ptr<Card>> Load(std::unique_ptr<Gpu> gpu, int index,
                                                    WeightStore& store);
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  ~Card() = default;

  // Where each part of an expert goes, if the expert starts at `base`.
  ExpertMatrices LayOut(int layer, int expert, uint8_t* base) const;
  // The pass of a layer's call in which an expert runs. Stale entries then match no other layer.
  static uint32_t Stamp(int layer, int64_t wave) {
    return (layer + 1) * (kMaxChunkItems + 1) + wave;
  }

  void Move(const Lane& lane, const gpu::Upload& list) const {
    gpu->Launch(lane.stream, gpu->kernels().vectors.upload, {gpu->facts().multiprocessors}, list);
  }
  void Upload(const gpu::Upload& list) const {
    const StreamTimeline::Span span(upload_timeline, GpuWork::kUpload);
    Move(upload, list);
  }
  void RunPass(Launcher::ExpertWork& work, int layer, int64_t wave) {
    const StreamTimeline::Span span(compute_timeline, GpuWork::kExperts);
    launcher.RunPass(work, Stamp(layer, wave));
  }

  const Matrix& Resident(int weight) const { return resident_.at(weight); }
  const Layer& layer(int number) const { return layers_.at(number); }

  std::unique_ptr<Gpu> gpu;
  Lane compute;
  Lane upload;
  std::array<Signal, 2> computed;  // By a wave's buffer.
  Launcher launcher;
  Arena scratch;
  bool caches_experts = false;  // Or they are resident.
  Arena kv;
  StreamTimeline compute_timeline;
  StreamTimeline upload_timeline;
  double pass_seconds = 0;

 private:
  Card(std::unique_ptr<Gpu> device, const std::array<Lane, 2>& lanes, WeightStore& store);
  absl::Status CheckKernels();
  void PlaceWeights(int index, Scratch room);
  absl::Status ReadWeights();

  WeightStore& store_;
  absl::flat_hash_map<int, Matrix> resident_;  // By weight.
  std::map<int, Layer> layers_;
  absl::flat_hash_map<UnitKey, uint8_t*> resident_experts_;  // Only while loading.
};

// Which of a layer's weights an id is.
inline gpu::Role RoleOf(const ExpertRoles& roles, int weight) {
  return weight == roles.gate ? gpu::kGate : weight == roles.up ? gpu::kUp : gpu::kDown;
}

}  // namespace tierline
