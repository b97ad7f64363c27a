#include "runtime/gpu/card.h"

#include <set>

#include "runtime/gpu/self_check.h"
#include "runtime/unit_stream.h"

namespace tierline {
namespace {

Matrix LayOutMatrix(const Weight& weight, int index, uint8_t*& next) {
  Matrix matrix = weight.Describe(index);
  for (int part = 0; part < weight.codec->part_count(); ++part)
    matrix.parts[part] = std::exchange(next, next + VramPartBytes(weight, index, part));
  return matrix;
}

// Matrices that agree in this run on the same kernels.
using Kind = std::pair<const Codec*, int64_t>;
Kind KindOf(const Matrix& matrix) { return {matrix.codec, matrix.input_rotation.block}; }

}  // namespace

absl::StatusOr<Signal> Signal::On(Gpu& gpu) {
  TIERLINE_ASSIGN(Event event, gpu.MakeEvent());
  return Signal{&gpu, event};
}

absl::StatusOr<Lane> Lane::On(Gpu& gpu) {
  TIERLINE_ASSIGN(Stream stream, gpu.MakeStream());
  TIERLINE_ASSIGN(const Signal signal, Signal::On(gpu));
  return Lane{stream, signal};
}

void Lane::Follow(const Lane& other) const {
  if (&other == this) return;
  other.signal.Raise(other.stream);
  Await(other.signal);
}

Card::Card(std::unique_ptr<Gpu> device, const std::array<Lane, 2>& lanes, WeightStore& store)
    : gpu(std::move(device)),
      compute(lanes[0]),
      upload(lanes[1]),
      computed{},
      launcher(*gpu, compute.stream, store.plan.request.arithmetic.exact),
      store_(store) {}

absl::StatusOr<std::unique_ptr<Card>> Card::Load(std::unique_ptr<Gpu> gpu, int index,
                                                 WeightStore& store) {
  std::array<Lane, 2> lanes{};
  for (Lane& lane : lanes) {
    TIERLINE_ASSIGN(lane, Lane::On(*gpu));
  }
  std::unique_ptr<Card> card(new Card(std::move(gpu), lanes, store));
  for (Signal& signal : card->computed) {
    TIERLINE_ASSIGN(signal, Signal::On(*card->gpu));
  }
  // One allocation for all but the cache, because the driver rounds each up to 2 MiB.
  const GpuPlan& plan = store.plan.vram.gpus[index];
  TIERLINE_ASSIGN(const Arena slab, card->gpu->Allocate(plan.slab_bytes()));
  int64_t used = 0;
  const auto take = [&](int64_t bytes) {
    return slab.Slice(std::exchange(used, used + bytes), bytes);
  };
  card->scratch = take(plan.scratch_bytes);
  card->kv = take(plan.kv_bytes);
  card->caches_experts = plan.cache_bytes > 0;
  const int64_t events = store.plan.request.timeline_events;
  TIERLINE_TRY(card->compute_timeline.Start(*card->gpu, card->compute.stream, "GPU", events));
  TIERLINE_TRY(card->upload_timeline.Start(*card->gpu, card->upload.stream, "link", events));
  card->PlaceWeights(index, Scratch(take(plan.resident_bytes)));
  absl::Status status = card->CheckKernels();
  if (status.ok()) status = card->ReadWeights();
  status.Update(card->gpu->Finish(card->compute.stream));
  TIERLINE_TRY(status);
  return card;
}

ExpertMatrices Card::LayOut(int layer, int expert, uint8_t* base) const {
  ExpertMatrices matrices;
  for (const int id : store_.manifest.expert_layers.at(layer).weights)
    matrices[RoleOf(layers_.at(layer).roles, id)] =
        LayOutMatrix(store_.manifest.weights[id], expert, base);
  return matrices;
}

void Card::PlaceWeights(int index, Scratch room) {
  const Manifest& manifest = store_.manifest;
  const VramPlan& plan = store_.plan.vram;
  const auto take = [&](int64_t bytes) { return room.Take<uint8_t>(bytes); };
  for (int id = 0; index == 0 && id < std::ssize(manifest.weights); ++id) {
    const Weight& weight = manifest.weights[id];
    if (!plan.resident[id] || weight.kind() == WeightClass::kExpert) continue;
    uint8_t* next = take(VramMatrixBytes(weight, 0));
    launcher.AddTables(resident_[id] = LayOutMatrix(weight, 0, next), take);
  }

  std::vector<gpu::ExpertEntry> entries(plan.most_experts);
  auto* of_cache = room.Take<gpu::ExpertEntry>(plan.most_experts);
  const auto write = [&](gpu::ExpertEntry* directory, int64_t count) {
    gpu->Copy(compute.stream, directory, entries.data(), count * int64_t{sizeof(entries[0])});
  };
  if (caches_experts) write(of_cache, plan.most_experts);
  for (const auto& [number, home] : plan.homes) {
    if (home != index) continue;
    const ExpertLayer& experts = manifest.expert_layers.at(number);
    Layer& layer =
        layers_[number] = {*ExpertRoles::Of(manifest, number), {}, experts.count, of_cache};
    for (const int id : experts.weights)
      launcher.AddTables(layer.shapes[RoleOf(layer.roles, id)] = manifest.weights[id].Describe(0),
                         take);
    if (caches_experts) continue;
    for (int expert = 0; expert < experts.count; ++expert) {
      uint8_t* base = take(VramExpertBytes(manifest, number, expert));
      resident_experts_[UnitKey::Expert(number, expert)] = base;
      entries[expert] = launcher.EntryOf(LayOut(number, expert, base), Stamp(number, 0));
    }
    write(layer.directory = room.Take<gpu::ExpertEntry>(experts.count), experts.count);
  }
}

absl::Status Card::CheckKernels() {
  const SelfCheck check{*gpu, compute.stream, store_.plan.request.arithmetic, scratch};
  std::set<std::vector<Kind>> checked;
  for (const auto& [id, matrix] : resident_) {
    if (checked.insert({KindOf(matrix)}).second) TIERLINE_TRY(check.OfMatrix(matrix));
  }
  for (const auto& [number, layer] : layers_) {
    const auto& [gate, up, down] = layer.shapes;
    if (!checked.insert({KindOf(gate), KindOf(up), KindOf(down)}).second) continue;
    TIERLINE_ASSIGN(pass_seconds, check.OfExperts(layer.shapes));
  }
  return absl::OkStatus();
}

absl::Status Card::ReadWeights() {
  const Manifest& manifest = store_.manifest;
  std::vector<UnitKey> units;
  for (const auto& [id, matrix] : resident_) AppendBands(manifest.weights[id], id, 0, units);
  for (const auto& [unit, base] : resident_experts_) units.push_back(unit);
  std::ranges::sort(units, {},
                    [](const UnitKey& u) { return std::tie(u.layer, u.weight, u.begin); });

  UnitStream stream(store_.stream_cache(), store_.stream_cache(), units);
  while (true) {
    TIERLINE_ASSIGN(const auto batch, stream.Next(4));
    if (batch.empty()) break;
    for (ReadyUnit ready : batch) {
      const UnitKey& unit = units[ready.index];
      uint8_t* next = unit.is_expert() ? resident_experts_.at(unit) : nullptr;
      ForEachMatrix(unit, manifest, [&](int id, int index, int64_t begin, int64_t end) {
        const Weight& weight = manifest.weights[id];
        const Matrix from = store_.InUnit(id, index, begin, ready.pieces);
        const Matrix to = unit.is_expert() ? LayOutMatrix(weight, index, next) : resident_.at(id);
        for (int part = 0; part < weight.codec->part_count(); ++part) {
          const bool by_row = weight.codec->IsByRow(part);
          if (!by_row && begin > 0) continue;
          gpu->Copy(compute.stream,
                    const_cast<uint8_t*>(by_row ? RowData(to, part, begin) : to.parts[part]),
                    from.parts[part], weight.RowExtent(index, part, begin, end).bytes);
        }
      });
    }
    TIERLINE_TRY(gpu->Finish(compute.stream));
  }
  resident_experts_ = {};
  return absl::OkStatus();
}

}  // namespace tierline
