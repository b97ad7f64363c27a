#include "placement/passes.h"

#include <algorithm>
#include <cmath>

namespace tierline {
namespace {

// Matrices on one input share a call.
constexpr double kCallsPerMatrix = 0.55;
// Rotating and quantising an input cost about as much as this many more rows.
constexpr double kRowsPerInput = 8;
// What slivers between experts leave of a cache.
constexpr double kFilledShare = 0.975;
// The forecast's misses over LRU's, on generated routing.
constexpr double kMissesOverLru = 0.92;
// Sparse attention's lowest reported hit rate, and the tokens that were cached for it.
constexpr double kSelectionHits = 0.96;
constexpr double kSelectionTokens = 32768;
constexpr double kKvBlockTokens = 4;

double Real(int64_t number) { return static_cast<double>(number); }

}  // namespace

Passes::Passes(const Footprints& footprints, const Attention& attention, const Plan& plan,
               const Hardware& hardware)
    : footprints_(footprints),
      manifest_(footprints.manifest),
      attention_(attention),
      plan_(plan),
      hardware_(hardware) {}

const KernelRate& Passes::Rate(Tier tier, const std::string& kernel) const {
  return RateOf(tier == Tier::kVram ? hardware_.gpu.kernels : hardware_.cpu.kernels, kernel);
}

double Passes::BytesOf(int id) const {
  return Real(plan_.weights[id].unpacked ? footprints_.weights[id].unpacked_bytes
                                         : manifest_.weights[id].file_bytes);
}

Pass Passes::Dense(const Batch& batch) const {
  // By kernel, tier, and whether it is the head.
  std::vector<std::array<std::array<MatrixWork, 2>, 3>> sums(footprints_.kernel_names.size());
  for (int id = 0; id < std::ssize(manifest_.weights); ++id) {
    const Weight& weight = manifest_.weights[id];
    if (!manifest_.IsDense(weight) || weight.kind() == WeightClass::kSmall ||
        weight.place.layer >= attention_.layers)
      continue;
    const bool head =
        weight.kind() == WeightClass::kHead || weight.kind() == WeightClass::kEmbedding;
    const auto add = [&](Tier tier, double share, double calls) {
      MatrixWork& sum = sums[KernelOf(id)][static_cast<size_t>(tier)][head ? 1 : 0];
      sum.tier = tier;
      // A prompt needs the logits of its last token only.
      sum.tokens = head && batch.prompt ? 1 : batch.size();
      sum.weights += share * (Real(weight.rows) + kRowsPerInput) * Real(weight.cols);
      sum.bytes += share * BytesOf(id);
      sum.calls += calls;
    };
    const double resident = Real(plan_.weights[id].resident_rows) / Real(weight.rows);
    if (plan_.vram.resident[id] || resident == 1) {
      add(plan_.vram.resident[id] ? Tier::kVram : Tier::kRam, 1, kCallsPerMatrix);
    } else {
      add(Tier::kRam, resident, 0);
      add(Tier::kNvme, 1 - resident, kCallsPerMatrix);
    }
  }
  Pass pass{plan_.request.threads,
            host_tier() == Tier::kVram ? std::max(attention_.layers, 1) : 0.0};
  for (size_t kernel = 0; kernel < sums.size(); ++kernel) {
    for (const auto& of_tier : sums[kernel]) {
      for (const MatrixWork& sum : of_tier) {
        if (sum.weights > 0)
          pass.matrices.emplace_back(sum).rate = Rate(sum.tier, footprints_.kernel_names[kernel]);
      }
    }
  }
  AddRows(batch, pass);
  return pass;
}

// The table's rows load while the first layer runs, and the embedding's before anything can.
void Passes::AddRows(const Batch& batch, Pass& pass) const {
  for (const WeightClass kind : {WeightClass::kEmbedding, WeightClass::kTable}) {
    const int id = manifest_.FirstOf(kind);
    if (id < 0 || plan_.vram.resident[id] || plan_.weights[id].resident_rows > 0) continue;
    const bool hashed = kind == WeightClass::kTable && manifest_.ngram;
    const double reads = batch.size() * (hashed ? manifest_.ngram->rows_per_token() : 1);
    pass.transfer.reads += reads;
    pass.transfer.read_bytes += reads * kPageBytes;
    pass.transfer.rounds += hashed ? 0 : 1;
  }
}

void Passes::AddAttention(const Batch& batch, const KvPlan& kv, Pass& pass) const {
  if (batch.context == 0) return;
  const KernelRate& rate = Rate(host_tier(), "F16");
  const auto add = [&](double values, double value_bytes, double uses) {
    pass.matrices.push_back({host_tier(), values * batch.sequences,
                             values * batch.sequences * value_bytes, uses * batch.tokens, rate});
  };
  // A state is read and written, with three products between.
  add(Real(attention_.state_bytes) / 4, 8, 3);
  const double value_bytes =
      kv.bytes_per_token > 0 ? Real(kv.bytes_per_token) / Real(attention_.full_values) : 2;
  add(Real(attention_.window_values) * std::min(batch.context, Real(attention_.window_tokens)),
      value_bytes, attention_.uses_of_value);
  add(Real(attention_.indexer_values) * batch.context / Real(attention_.indexer_pooling),
      value_bytes, 4);
  const bool sparse =
      attention_.selected_tokens > 0 && batch.context > Real(attention_.selected_tokens);
  const double tokens = sparse ? Real(attention_.selected_tokens) : batch.context;
  add(Real(attention_.full_values) * tokens, value_bytes, attention_.uses_of_value);
  if (kv.bytes == 0) return;

  // The tokens of a prompt choose for themselves, and together touch most of what there is.
  const double touched = batch.sequences * (batch.prompt ? batch.context : tokens);
  const auto missed = [&](int64_t held_bytes) {
    const double held = Real(held_bytes) / Real(kv.bytes_per_token) / batch.sequences;
    const double repeats = sparse && !batch.prompt
                               ? kSelectionHits * std::sqrt(std::min(held / kSelectionTokens, 1.0))
                               : 0;
    return touched * std::max(1 - held / batch.context, 0.0) * (1 - repeats);
  };
  Transfer& transfer = pass.transfer;
  if (host_tier() == Tier::kVram)
    transfer.upload_bytes += missed(kv.vram_bytes) * Real(kv.bytes_per_token);
  const double from_drive = missed(std::max(kv.ram_bytes, kv.vram_bytes));
  transfer.read_bytes += from_drive * Real(kv.bytes_per_token);
  transfer.reads += from_drive / kKvBlockTokens * attention_.full_layers;
  transfer.rounds += from_drive > 0 ? attention_.full_layers : 0;
}

void Passes::AddDraft(const Batch& batch, const Draft& draft, Pass& pass) const {
  pass.matrices.push_back({host_tier(), draft.tokens * draft.step_weights,
                           draft.tokens * draft.step_bytes, Real(batch.sequences),
                           Rate(host_tier(), "Q8_0")});
  if (host_tier() == Tier::kVram) pass.gpu_layers += draft.tokens * draft.layers;
}

ExpertWork Passes::LayerWork(int layer, const Batch& batch) const {
  const ExpertLayer& experts = manifest_.expert_layers.at(layer);
  const bool on_gpu = plan_.vram.HomeOf(layer) >= 0;
  // The CPU helps only while all its outputs fit the exchange.
  const double outputs =
      std::min(batch.size(), Real(plan_.chunk_tokens)) * (manifest_.experts_used + 2);
  const auto& roles = footprints_.layers.at(layer).roles;
  const bool shared = on_gpu && roles && !plan_.request.reproducible &&
                      4 * outputs * Real(roles->width) <= Real(plan_.mailbox.exchange_bytes);
  using Misses = ExpertWork::Misses;
  ExpertWork work{.vram_misses_go = plan_.vram.resident[experts.weights[0]] ? Misses::kNone
                                    : !on_gpu                               ? Misses::kOnCpu
                                    : shared                                ? Misses::kSplit
                                                                            : Misses::kUploaded};
  work.reads = footprints_.layers.at(layer)
                   .units(plan_.weights[experts.weights[0]].side_data_resident)
                   .reads;
  // Seconds for each of the three batch sizes, until they are turned back into rates.
  std::array<KernelRate, 2> rates = {{{0, 0, 0}, {0, 0, 0}}};
  for (const int id : experts.weights) {
    const Weight& weight = manifest_.weights[id];
    const double weights = Real(weight.rows * weight.cols);
    work.weights += weights;
    work.bytes += BytesOf(id) / experts.count;
    for (size_t side = 0; side < (on_gpu ? 2U : 1U); ++side) {
      const KernelRate& own =
          Rate(side == 0 ? Tier::kRam : Tier::kVram, footprints_.kernel_names[KernelOf(id)]);
      KernelRate& sum = rates[side];
      sum = {sum.one + weights / own.one, sum.eight + weights / own.eight,
             sum.many + weights / own.many};
    }
  }
  const auto rate = [&](const KernelRate& sum) {
    return KernelRate{work.weights / sum.one, work.weights / sum.eight, work.weights / sum.many};
  };
  work.cpu_rate = rate(rates[0]);
  if (on_gpu) work.gpu_rate = rate(rates[1]);
  return work;
}

double Passes::CachedInVram() const {
  int64_t room = 0;
  int64_t bytes = 0;
  for (const GpuPlan& gpu : plan_.vram.gpus) room += gpu.cache_bytes;
  for (const auto& [number, gpu] : plan_.vram.homes)
    bytes += number < attention_.layers ? footprints_.layers.at(number).vram_bytes : 0;
  return room > 0 && bytes > 0 ? std::min(kFilledShare * Real(room) / Real(bytes), 1.0) : 0;
}

double Passes::CachedInRam() const {
  int64_t bytes = 0;
  for (const auto& [number, layer] : manifest_.expert_layers) {
    if (plan_.Caches(layer) && number < attention_.layers)
      bytes += footprints_.layers.at(number)
                   .units(plan_.weights[layer.weights[0]].side_data_resident)
                   .bytes;
  }
  return bytes > 0 ? std::min(kFilledShare * Real(plan_.cache_bytes) / Real(bytes), 1.0) : 0;
}

void Passes::AddExperts(const Batch& batch, const Locality& locality, Pass& pass) const {
  const double used = locality.Used(batch.tokens, batch.sequences);
  // A new prompt has little to do with what the caches hold.
  const auto missed = [&](double cached) {
    return batch.prompt ? used * (1 - cached)
                        : locality.Missed(cached, batch.tokens, batch.sequences) *
                              std::lerp(1.0, kMissesOverLru, std::min(20 * cached, 1.0));
  };
  const double in_vram = CachedInVram();
  const double in_ram = CachedInRam();
  const double past_vram = missed(in_vram);
  // About half of what VRAM holds has not yet aged out of RAM.
  const double past_ram = missed(std::max(in_ram + in_vram / 2, in_vram));

  for (const auto& [number, layer] : manifest_.expert_layers) {
    if (number >= attention_.layers) continue;
    ExpertWork work = LayerWork(number, batch);
    work.used = std::max(used * layer.count, 1.0);
    work.tokens_each = batch.size() * manifest_.experts_used / work.used;
    work.vram_misses = work.vram_misses_go == ExpertWork::Misses::kNone ? 0
                       : work.vram_misses_go == ExpertWork::Misses::kOnCpu
                           ? work.used
                           : past_vram * layer.count;
    work.ram_misses = plan_.Caches(layer) ? std::min(past_ram * layer.count, work.vram_misses) : 0;
    ExpertWork* last = pass.experts.empty() ? nullptr : &pass.experts.back();
    const auto kind = [](const ExpertWork& of) {
      return std::tie(of.weights, of.cpu_rate, of.used, of.vram_misses_go, of.ram_misses);
    };
    if (last != nullptr && kind(*last) == kind(work)) {
      last->bytes += (work.bytes - last->bytes) / ++last->layers;
    } else {
      pass.experts.push_back(work);
    }
  }
}

}  // namespace tierline
