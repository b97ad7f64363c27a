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

// Beyond this many threads the memory bus is the limit, and the unpacked form only adds bytes.
constexpr int kMostThreadsForUnpacking = 4;
constexpr int64_t kPageTableShare = 512;
constexpr int64_t kLibraryBytes = 4 * kMiB;    // oneTBB, hwloc, the reader and per-call lists.
constexpr int64_t kForecastBytes = 48 * kKiB;  // For a layer, beyond what its experts count for.
constexpr int64_t kStackBytes = 256 * kKiB;    // What a worker touches, not what it reserves.

// Spends the budget on one thing after another, most valuable first.
class Planner {
 public:
  Planner(const Manifest& manifest, const PlanRequest& request, VramPlan vram)
      : manifest_(manifest) {
    plan_.request = request;
    plan_.vram = std::move(vram);
    plan_.weights.resize(manifest.weights.size());
    costs_.resize(manifest.weights.size());
    for (const auto& [number, layer] : manifest.expert_layers) {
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

    // Larger buffers let a prompt go through in fewer chunks, and keep the drive busy.
    plan_.scratch_bytes += Take(std::min(left_ / 128, 256 * kMiB));
    plan_.stream_bytes += Take(std::min(left_ / 64, 16 * kMiB));
    GrowMailbox();
    PlaceDense();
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
    const Arithmetic arithmetic = plan_.request.arithmetic;
    int64_t bytes = 0;
    for (const Extent& extent : ResidentExtents(weight(id), choice, arithmetic))
      bytes += extent.paged_bytes();
    for (int index = 0; choice.unpacked && index < weight(id).count(); ++index) {
      bytes += UnpackedBytes(weight(id), index, arithmetic);
    }
    return bytes;
  }

  // Applies `change` to all the weights, unless that takes more than `allowance` bytes.
  template <class Change>
  bool Try(std::span<const int> ids, int64_t allowance, Change change) {
    std::vector<std::pair<WeightPlan, int64_t>> changed;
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
  void Unpack(std::span<const int> ids, int64_t allowance) {
    const PlanRequest& request = plan_.request;
    if (request.form == FormChoice::kPacked) return;
    if (request.form == FormChoice::kAuto && request.threads > kMostThreadsForUnpacking) return;
    Try(ids, request.form == FormChoice::kUnpacked ? left_ : allowance,
        [&](WeightPlan& choice, const Weight& whole) {
          for (int index = 0; choice.resident_rows == whole.rows && index < whole.count();
               ++index) {
            choice.unpacked |= UnpackedBytes(whole, index, request.arithmetic) > 0;
          }
        });
  }

  void ReserveTheLeast() {
    for (int id = 0; id < weight_count(); ++id)
      plan_.weights[id].side_data_resident = weight(id).kind() != WeightClass::kExpert;
    int64_t largest_unit = 0;
    int64_t largest_row = 0;
    int64_t widest = 0;
    int64_t one_token = 0;
    for (int id = 0; id < weight_count(); ++id) {
      const Weight& whole = weight(id);
      Try({&id, 1}, INT64_MAX, [&](WeightPlan& choice, const Weight&) {
        if (Pinned(id) == Tier::kRam) MakeResident(choice, whole);
      });
      if (whole.kind() == WeightClass::kExpert) continue;
      const auto bytes = [&](int64_t rows) {
        return UnitBytes(ExtentsOf(UnitKey::Rows(id, 0, rows), manifest_, plan_));
      };
      largest_unit = std::max(largest_unit, bytes(BandRows(whole)));
      largest_row = std::max(largest_row, bytes(whole.codec->row_step));
      if (IsTableRows(whole))
        plan_.table_cache = {std::max(plan_.table_cache.row_bytes, whole.file_bytes / whole.rows),
                             256, 64};
      widest = std::max(widest, whole.cols);
      one_token =
          std::max(one_token, 4 * (whole.cols + (whole.codec->may_be_padded ? whole.rows : 0)));
    }
    const int used = std::max(manifest_.experts_used, 1);
    for (const auto& [number, layer] : manifest_.expert_layers) {
      int64_t one_slot = 0;
      for (const int id : layer.weights) {
        widest = std::max(widest, weight(id).cols);
        one_slot += 4 * (weight(id).rows + weight(id).cols) + 256;
      }
      one_token = std::max(one_token, 2 * one_slot * std::max(used, 16));
      for (int expert = 0; expert < layer.count; ++expert) {
        const int64_t bytes =
            UnitBytes(ExtentsOf(UnitKey::Expert(number, expert), manifest_, plan_));
        plan_.cache_bytes = std::max(plan_.cache_bytes, used * bytes);
        largest_unit = std::max(largest_unit, bytes);
        if (!InVram(layer.weights[0])) all_expert_bytes_ += bytes;
        ++expert_count_;
      }
    }
    plan_.cache_bytes = std::max(plan_.cache_bytes, largest_unit);
    plan_.stream_bytes = 2 * largest_unit;
    plan_.row_cache_bytes = std::max(2 * largest_row, kMiB);
    plan_.scratch_bytes = RoundUp(one_token + 256 * kKiB, kPageBytes);
    plan_.thread_scratch_bytes = RoundUp(4 * ScratchFloats(widest), kPageBytes);
    const int64_t units = expert_count_ + plan_.row_cache_bytes / kPageBytes + 1024;
    plan_.overhead_bytes = manifest_.FootprintBytes() + kLibraryBytes + kMaxBufferedBytes +
                           plan_.request.threads * kStackBytes + units * Ledger::kBytesPerUnit;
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
        if (whole.kind() != kind || !manifest_.IsDense(whole) || Pinned(id) == Tier::kNvme ||
            InVram(id))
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

  void PlaceExperts() {
    // Look-ups in dense weights slow every token. A byte spent on removing them saves more time
    // than a byte of expert cache does, until that cache is very small.
    const int64_t for_experts = std::min(left_ / 3, all_expert_bytes_);
    for (const int id : dense_) Unpack({&id, 1}, left_ - for_experts);
    const bool allowed = plan_.request.pinned[WeightClass::kExpert] != Tier::kNvme;
    if (allowed && !Try(experts_, left_, MakeResident)) {
      Try(experts_, left_ / 2,
          [](WeightPlan& choice, const Weight&) { choice.side_data_resident = true; });
      return;
    }
    // Only rows are read of the rest. A table larger than all else is not worth the wait at open.
    const auto totals = manifest_.Totals();
    int64_t other_bytes = -totals[WeightClass::kTable].bytes;
    for (const ClassTotals& total : totals) other_bytes += total.bytes;
    for (int id = 0; id < weight_count(); ++id) {
      const bool by_rows = weight(id).kind() == WeightClass::kEmbedding ||
                           (weight(id).kind() == WeightClass::kTable &&
                            totals[WeightClass::kTable].bytes <= other_bytes);
      if (by_rows && !Pinned(id) && !IsResident(id) && !InVram(id))
        Try({&id, 1}, left_, MakeResident);
    }
    for (const auto& [number, layer] : manifest_.expert_layers) {
      // A GPU takes them packed.
      if (plan_.vram.HomeOf(number) < 0) Unpack(layer.weights, left_);
    }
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
    plan_.cache_bytes += Take(std::min(left_, useful));
  }

  const Manifest& manifest_;
  Plan plan_;
  std::vector<int64_t> costs_;  // Resident bytes, by weight.
  std::vector<int> dense_;
  std::vector<int> experts_;
  int64_t all_expert_bytes_ = 0;
  int64_t expert_count_ = 0;
  int64_t left_ = 0;
};

}  // namespace

absl::StatusOr<Plan> Plan::Make(const Manifest& manifest, const PlanRequest& request) {
  TIERLINE_ASSIGN(VramPlan vram, VramPlan::Make(manifest, request));
  return Planner(manifest, request, std::move(vram)).Run();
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
