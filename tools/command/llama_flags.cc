#include "tools/command/llama_flags.h"

#include <absl/strings/ascii.h>

#include <bit>

namespace tierline {
namespace {

struct LayerBytes {
  int64_t dense = 0;
  int64_t experts = 0;
};

// The GPU takes the head, then dense layers from the last, and then their experts likewise.
std::string GpuFlags(const std::vector<LayerBytes>& layers, int64_t head, int64_t& room) {
  if (head > room) return "-ngl 0";
  room -= head;
  auto layer = layers.rbegin();
  for (; layer != layers.rend() && layer->dense <= room; ++layer) room -= layer->dense;
  if (layer != layers.rend())
    return absl::StrFormat("-ngl %d --cpu-moe", 1 + layer - layers.rbegin());
  for (layer = layers.rbegin(); layer != layers.rend() && layer->experts <= room; ++layer)
    room -= layer->experts;
  const bool any =
      std::any_of(layer, layers.rend(), [](const LayerBytes& of) { return of.experts > 0; });
  return any ? absl::StrFormat("-ngl 999 --n-cpu-moe %d", layers.rend() - layer) : "-ngl 999";
}

}  // namespace

std::string LlamaFlags(const Scenario& scenario, const Outlook& outlook) {
  const Manifest& manifest = scenario.model.manifest;
  const Usage& usage = scenario.setting.usage;
  const PlanRequest& request = outlook.plan.request;
  std::vector<LayerBytes> layers(std::max(scenario.planner->attention().layers, 1));
  int64_t head = 0;
  int64_t held = outlook.kv.bytes;
  for (const Weight& weight : manifest.weights) {
    if (weight.kind() != WeightClass::kTable) held += weight.file_bytes;
    if (weight.place.layer >= std::ssize(layers)) continue;
    if (weight.place.layer >= 0 && weight.kind() != WeightClass::kTable) {
      LayerBytes& layer = layers[weight.place.layer];
      (weight.kind() == WeightClass::kExpert ? layer.experts : layer.dense) += weight.file_bytes;
    } else if (manifest.IsDense(weight)) {
      head += weight.file_bytes;
    }
  }
  for (LayerBytes& layer : layers) layer.dense += outlook.kv.bytes / std::ssize(layers);
  const int64_t vram =
      std::reduce(request.vram_bytes.begin(), request.vram_bytes.end(), -request.host_vram_bytes);
  int64_t room = vram;
  std::string flags = request.vram_bytes.empty() ? "-ngl 0" : GpuFlags(layers, head, room);
  if (usage.context > 0) absl::StrAppendFormat(&flags, " -c %d", usage.context * usage.sequences);
  const auto chunk =
      std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(outlook.plan.chunk_tokens, 32)));
  absl::StrAppendFormat(&flags, " -np %d -ub %d -b %d -t %d -fa on", usage.sequences, chunk,
                        std::max<uint64_t>(chunk, 2048), request.threads);
  if (const std::string type = absl::AsciiStrToLower(std::string(usage.kv_type->name));
      type != "f16")
    absl::StrAppendFormat(&flags, " -ctk %s -ctv %s", type, type);
  if (usage.draft) absl::StrAppendFormat(&flags, " --spec-draft-n-max %d", usage.draft->tokens);
  // Repacking copies every weight into RAM, where mapped ones could be paged.
  if (held - (vram - room) > request.ram_bytes - request.host_bytes) flags += " --no-repack";
  return flags;
}

bool NeedsLlamaFork(const Manifest& manifest) {
  return std::ranges::any_of(
      manifest.weights, [](const Weight& weight) { return !weight.codec->required_key.empty(); });
}

}  // namespace tierline
