#include "placement/plan.h"

#include <algorithm>
#include <numeric>

#include "io/read_queue.h"
#include "io/sizes.h"
#include "kernels/gpu/arguments.h"
#include "placement/units.h"
#include "policies/ledger.h"

namespace tierline {
namespace {

constexpr int64_t kLibraryBytes = 4 * kMiB;    // oneTBB, hwloc, the reader and per-call lists.
constexpr int64_t kForecastBytes = 48 * kKiB;  // For a layer, beyond what its experts count for.
constexpr int64_t kExpertBytes = 256;          // For each, cached or not: its forecast and its log.
constexpr int64_t kStackBytes = 256 * kKiB;    // What a worker touches, not what it reserves.

// Spends the budget on one thing after another, most valuable first.
class RamPlanner {
 public:
  RamPlanner(const Footprints& footprints, const PlanRequest& request, VramPlan vram)
      : footprints_(footprints), manifest_(footprints.manifest) {
    plan_.request = request;
    plan_.vram = std::move(vram);
    plan_.weights.resize(manifest_.weights.size());
    costs_.resize(manifest_.weights.size());
    for (const auto& [number, layer] : manifest_.expert_layers) {
      if (!InVram(layer.weights[0]))
        experts_.insert(experts_.end(), layer.weights.begin(), layer.weights.end());
    }
  }

  absl::StatusOr<Plan> Run() && {
    ReserveTheLeast();
    const PlanRequest& request = plan_.request;
    const int64_t least = plan_.total_bytes() + request.host_bytes;
    plan_.least_ram_bytes = RoundUp(least + CeilDiv(least, kPageTableShare - 1), kMiB);
    if (request.ram_bytes < plan_.least_ram_bytes) {
      return OverBudget("a RAM budget of %s cannot run this model; the smallest that can is %d MiB",
                        FormatSize(request.ram_bytes), plan_.least_ram_bytes / kMiB);
    }
    left_ = request.ram_bytes - request.ram_bytes / kPageTableShare - least;

    GrowScratch();
    // A larger buffer keeps the drive busy.
    plan_.stream_bytes += Take(std::min(left_ / 64, 16 * kMiB));
    GrowMailbox();
    PlaceDense();
    UnpackDense();
    PlaceExperts();
    GrowTableCache();
    SizeCache();
    plan_.overhead_bytes += plan_.total_bytes() / kPageTableShare;
    return std::move(plan_);
  }

 private:
  const Weight& weight(int id) const { return manifest_.weights[id]; }
  int weight_count() const { return static_cast<int>(manifest_.weights.size()); }
  std::optional<Tier> Pinned(int id) const { return plan_.request.pinned[weight(id).kind()]; }
  bool InVram(int id) const { return plan_.vram.resident[id]; }
  bool IsResident(int id) const { return plan_.weights[id].resident_rows == weight(id).rows; }

  int64_t Take(int64_t bytes) {
    bytes = bytes / kPageBytes * kPageBytes;
    left_ -= bytes;
    return bytes;
  }

  int64_t Cost(int id, const WeightPlan& choice) const {
    const WeightFootprint& own = footprints_.weights[id];
    if (choice.unpacked) return own.unpacked_bytes;
    if (choice.resident_rows == weight(id).rows) return own.packed_bytes;
    if (choice.resident_rows == 0) return choice.side_data_resident ? own.side_bytes : 0;
    return ResidentBytes(weight(id), choice, plan_.request.arithmetic);
  }

  // Applies `change` to all the weights, unless that takes more than `allowance` bytes.
  template <class Change>
  bool Try(std::span<const int> ids, int64_t allowance, Change change) {
    absl::InlinedVector<std::pair<WeightPlan, int64_t>, 4> changed;
    int64_t extra = 0;
    for (const int id : ids) {
      WeightPlan choice = plan_.weights[id];
      change(choice, weight(id));
      extra += changed.emplace_back(choice, Cost(id, choice)).second - costs_[id];
    }
    if (extra > allowance) return false;
    left_ -= extra;
    for (size_t i = 0; i < ids.size(); ++i) {
      plan_.weights[ids[i]] = changed[i].first;
      plan_.resident_bytes[weight(ids[i]).kind()] +=
          changed[i].second - std::exchange(costs_[ids[i]], changed[i].second);
    }
    return true;
  }

  static void MakeResident(WeightPlan& choice, const Weight& whole) { choice = {whole.rows}; }
  bool MayUnpack(int id) const {
    return IsResident(id) && footprints_.weights[id].unpacked_bytes > 0;
  }

  // Unpacks whole groups of a class's weights, within its allowance.
  void Unpack(WeightClass kind, std::span<const std::span<const int>> groups) {
    const PlanRequest& request = plan_.request;
    int64_t wanted = 0;
    for (const std::span<const int> group : groups) {
      for (const int id : group)
        wanted += MayUnpack(id) ? footprints_.weights[id].unpacked_bytes - costs_[id] : 0;
    }
    const int steps = request.form == FormChoice::kAuto       ? request.choices.unpacked[kind]
                      : request.form == FormChoice::kUnpacked ? Choices::kSteps
                                                              : 0;
    if (steps == 0) return;
    const int64_t kept = left_ - std::min(wanted, left_) * steps / Choices::kSteps;
    for (const std::span<const int> group : groups) {
      Try(group, left_ - kept, [&](WeightPlan& choice, const Weight& whole) {
        choice.unpacked = MayUnpack(static_cast<int>(&whole - manifest_.weights.data()));
      });
    }
  }

  void ReserveTheLeast() {
    for (int id = 0; id < weight_count(); ++id)
      plan_.weights[id].side_data_resident = weight(id).kind() != WeightClass::kExpert;
    int64_t largest_unit = 0;
    int64_t largest_row = 0;
    int64_t one_token = 0;
    for (int id = 0; id < weight_count(); ++id) {
      const Weight& whole = weight(id);
      Try({&id, 1}, INT64_MAX, [&](WeightPlan& choice, const Weight&) {
        if (Pinned(id) == Tier::kRam) MakeResident(choice, whole);
      });
      if (whole.kind() == WeightClass::kExpert) continue;
      largest_unit = std::max(largest_unit, footprints_.weights[id].band_bytes);
      largest_row = std::max(largest_row, footprints_.weights[id].row_bytes);
      if (IsTableRows(whole))
        plan_.table_cache = {std::max(plan_.table_cache.row_bytes, whole.file_bytes / whole.rows),
                             256, 64};
      widest_ = std::max(widest_, whole.cols);
      one_token =
          std::max(one_token, 4 * (whole.cols + (whole.codec->may_be_padded ? whole.rows : 0)));
    }
    const int used = std::max(manifest_.experts_used, 1);
    for (const auto& [number, layer] : manifest_.expert_layers) {
      int64_t one_slot = 0;
      for (const int id : layer.weights) {
        widest_ = std::max(widest_, weight(id).cols);
        one_slot += 4 * (weight(id).rows + weight(id).cols) + 256;
      }
      one_token = std::max(one_token, 2 * one_slot * std::max(used, 16));
      const ExpertUnits& units =
          footprints_.layers.at(number).units(plan_.weights[layer.weights[0]].side_data_resident);
      plan_.cache_bytes = std::max(plan_.cache_bytes, used * units.largest);
      largest_unit = std::max(largest_unit, units.largest);
      if (!InVram(layer.weights[0])) all_expert_bytes_ += units.bytes;
      smallest_expert_ = std::min(smallest_expert_, footprints_.layers.at(number).lean.smallest);
      expert_count_ += layer.count;
    }
    plan_.cache_bytes = std::max(plan_.cache_bytes, largest_unit);
    plan_.stream_bytes = 2 * largest_unit;
    plan_.row_cache_bytes = std::max(2 * largest_row, kMiB);
    plan_.scratch_bytes = RoundUp(one_token + 256 * kKiB, kPageBytes);
    plan_.thread_scratch_bytes = RoundUp(4 * ScratchFloats(widest_), kPageBytes);
    plan_.cache_limits = {.least_bytes = plan_.cache_bytes,
                          .smallest_unit = smallest_expert_,
                          .most_units = expert_count_,
                          .paid_units = plan_.cache_bytes / smallest_expert_ + 1024};
    const int64_t units = plan_.cache_limits.paid_units + plan_.row_cache_bytes / kPageBytes;
    plan_.overhead_bytes = footprints_.manifest_bytes + expert_count_ * kExpertBytes +
                           kLibraryBytes + kMaxBufferedBytes + plan_.request.threads * kStackBytes +
                           units * Ledger::kBytesPerUnit;
    const PlanRequest& request = plan_.request;
    const int64_t timeline_bytes =
        sizeof(Timeline::Event) + 2 * sizeof(gpu::Moment) * plan_.vram.gpus.size();
    plan_.overhead_bytes +=
        std::ssize(manifest_.expert_layers) * (kForecastBytes + 2 * request.trace_tokens * used) +
        request.timeline_events * timeline_bytes;
    if (plan_.vram.gpus.empty()) return;
    const int64_t for_kv = request.kv_ram_bytes > 0 ? kMiB : 0;
    plan_.mailbox = {RoundUp(std::max(OneTokenBytes(manifest_), for_kv), kPageBytes),
                     plan_.vram.has_cache() ? 1 : 0};
    plan_.overhead_bytes += kSelfCheckBytes + expert_count_ * Ledger::kBytesPerUnit;
  }

  void GrowScratch() {
    const int64_t tokens = plan_.request.choices.chunk_tokens;
    const int top_k = std::max(manifest_.experts_used, 1);
    const int64_t token_bytes = 2 * MostInputBytes(widest_);
    int64_t wanted =
        std::min<int64_t>(tokens, kMaxKernelTokens * (experts_.empty() ? 64 : 2)) * token_bytes;
    std::vector<ExpertRoles> on_cpu;
    for (const auto& [number, layer] : footprints_.layers) {
      if (!layer.roles || plan_.vram.HomeOf(number) >= 0) continue;
      wanted = std::max(wanted, on_cpu.emplace_back(*layer.roles).ScratchFor(tokens, top_k));
    }
    int64_t& scratch = plan_.scratch_bytes;
    scratch += Take(std::clamp<int64_t>(RoundUp(wanted, kPageBytes) - scratch, 0, left_ / 8));
    plan_.chunk_tokens = std::min(tokens, plan_.vram.chunk_tokens);
    for (const ExpertRoles& roles : on_cpu)
      plan_.chunk_tokens = std::clamp<int64_t>(
          roles.TokensThatFit(scratch, roles.PairsThatFit(scratch), top_k), 1, plan_.chunk_tokens);
  }

  void GrowMailbox() {
    if (plan_.vram.gpus.empty()) return;
    MailboxPlan& mailbox = plan_.mailbox;
    const int64_t before = mailbox.bytes(plan_.vram);
    mailbox.exchange_bytes += std::min(left_ / 128, 64 * kMiB) / kPageBytes * kPageBytes;
    if (plan_.vram.has_cache()) {
      mailbox.wave_experts = std::min<int64_t>(1 + left_ / 32 / plan_.vram.largest_expert,
                                               plan_.vram.most_wave_experts);
    }
    left_ -= mailbox.bytes(plan_.vram) - before;
  }

  void PlaceDense() {
    for (const WeightClass kind : kDenseOrder) {
      for (int id = 0; id < weight_count(); ++id) {
        const Weight& whole = weight(id);
        if (whole.kind() != kind || !manifest_.IsDense(whole) ||
            Pinned(id).value_or(plan_.request.choices.highest[kind]) == Tier::kNvme || InVram(id))
          continue;
        dense_.push_back(id);
        if (Try({&id, 1}, left_, MakeResident)) continue;
        // One band fewer than seems to fit leaves room for rounding to pages.
        const int64_t band = BandRows(whole);
        const int64_t bands = left_ / (band * CeilDiv(whole.file_bytes, whole.rows)) - 1;
        const int64_t rows = std::clamp<int64_t>(bands, 0, (whole.rows - 1) / band) * band;
        Try({&id, 1}, left_,
            [&](WeightPlan& choice, const Weight&) { choice.resident_rows = rows; });
      }
    }
  }

  void UnpackDense() {
    for (const WeightClass kind : kDenseOrder) {
      std::vector<std::span<const int>> groups;
      for (const int& id : dense_) {
        if (weight(id).kind() == kind) groups.emplace_back(&id, 1);
      }
      Unpack(kind, groups);
    }
  }

  void PlaceExperts() {
    const bool allowed = plan_.request.pinned[WeightClass::kExpert] != Tier::kNvme;
    if (allowed && !Try(experts_, left_, MakeResident)) {
      Try(experts_, left_ / 2,
          [](WeightPlan& choice, const Weight&) { choice.side_data_resident = true; });
      return;
    }
    // Only rows are read of the rest. A table larger than all else is not worth the wait at open.
    const int64_t table_bytes = footprints_.totals[WeightClass::kTable].bytes;
    for (int id = 0; id < weight_count(); ++id) {
      const bool by_rows =
          weight(id).kind() == WeightClass::kEmbedding ||
          (weight(id).kind() == WeightClass::kTable && 2 * table_bytes <= footprints_.file_bytes);
      if (by_rows && !Pinned(id) && !IsResident(id) && !InVram(id))
        Try({&id, 1}, left_, MakeResident);
    }
    std::vector<std::span<const int>> layers;
    for (const auto& [number, layer] : manifest_.expert_layers) {
      // A GPU takes them packed.
      if (plan_.vram.HomeOf(number) < 0) layers.emplace_back(layer.weights);
    }
    Unpack(WeightClass::kExpert, layers);
  }

  // At best it holds the rows of a prompt of 8,192 tokens.
  void GrowTableCache() {
    bool needed = false;
    for (int id = 0; id < weight_count(); ++id)
      needed |= IsTableRows(weight(id)) && !IsResident(id);
    if (!needed) return;
    TableCachePlan& cache = plan_.table_cache;
    const int64_t before = cache.total_bytes();
    cache.rows +=
        std::min<int64_t>(left_ / 64 / (cache.row_bytes + TableCachePlan::kIndexBytes), 1 << 17);
    cache.buffers = std::min({cache.buffers + left_ / 16 / cache.buffer_bytes(), cache.rows / 4,
                              int64_t{kMaxReadsInFlight}});
    left_ -= cache.total_bytes() - before;
  }

  // The cache gets what is left, but no more than it could fill. A lease is always served as the
  // file has it, so the unpacked weights count too.
  void SizeCache() {
    const auto is_served = [&](int id) { return IsResident(id) && !plan_.weights[id].unpacked; };
    int64_t useful = 0;
    for (int id = 0; id < weight_count(); ++id) {
      if (manifest_.IsDense(weight(id)) && !is_served(id)) {
        useful = std::max(useful, weight(id).file_bytes + kMaxParts * 2 * kPageBytes);
      }
    }
    if (plan_.request.pinned[WeightClass::kExpert] != Tier::kNvme &&
        !std::ranges::all_of(experts_, is_served)) {
      useful += all_expert_bytes_;
    }
    const int64_t units = std::min(std::min(left_, useful) / smallest_expert_, expert_count_);
    plan_.overhead_bytes += Take(units * Ledger::kBytesPerUnit);
    plan_.cache_limits.paid_units += units;
    plan_.cache_limits.most_bytes = plan_.cache_bytes + useful / kPageBytes * kPageBytes;
    plan_.cache_bytes += Take(std::min(left_, useful));
  }

  const Footprints& footprints_;
  const Manifest& manifest_;
  Plan plan_;
  std::vector<int64_t> costs_;  // Resident bytes, by weight.
  std::vector<int> dense_;
  std::vector<int> experts_;
  int64_t all_expert_bytes_ = 0;
  int64_t expert_count_ = 0;
  int64_t smallest_expert_ = INT64_MAX;
  int64_t widest_ = 0;
  int64_t left_ = 0;
};

}  // namespace

absl::StatusOr<Plan> Plan::Make(const Footprints& footprints, const PlanRequest& request) {
  TIERLINE_ASSIGN(VramPlan vram, VramPlan::Make(footprints, request));
  return RamPlanner(footprints, request, std::move(vram)).Run();
}

bool IsTableRows(const Weight& weight) {
  return weight.kind() == WeightClass::kTable && weight.codec->part_count() == 1 &&
         weight.file_bytes / weight.rows <= 16 * kKiB;
}

int64_t MailboxPlan::moves(const VramPlan& vram) const {
  const int64_t of_expert = vram.largest_expert / gpu::kMostMoveBytes + 3 * kMaxParts;
  return std::max(wave_experts * of_expert + vram.most_experts,
                  kMostMeasuredBytes / gpu::kMostMoveBytes);
}

int64_t MailboxPlan::bytes(const VramPlan& vram) const {
  if (vram.gpus.empty()) return 0;
  const int64_t buffer =
      wave_experts * vram.largest_expert + moves(vram) * int64_t{sizeof(gpu::Move)};
  const int64_t entries = vram.most_experts * int64_t{sizeof(gpu::ExpertEntry)};
  return exchange_bytes + RoundUp(2 * buffer + entries, kPageBytes) + kPageBytes;
}

int64_t Plan::total_bytes() const {
  return std::reduce(resident_bytes.begin(), resident_bytes.end()) + cache_bytes + stream_bytes +
         row_cache_bytes + scratch_bytes + request.threads * thread_scratch_bytes + overhead_bytes +
         mailbox.bytes(vram) + table_cache.total_bytes() + request.kv_ram_bytes;
}

}  // namespace tierline
