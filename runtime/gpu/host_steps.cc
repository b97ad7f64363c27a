#include "runtime/gpu/host_steps.h"

#include <cmath>

#include "runtime/kv/tier.h"
#include "runtime/operations.h"

namespace tierline {

void HostSteps::AddWaves(std::unique_ptr<ExpertWaves> waves) {
  const absl::MutexLock lock(&mutex_);
  waves_.push_back(std::move(waves));
}

absl::Status HostSteps::MakeCache(int gpu, int64_t bytes) {
  const absl::MutexLock lock(&mutex_);
  return waves_[gpu] != nullptr ? waves_[gpu]->MakeCache(bytes) : absl::OkStatus();
}

ExpertWaves* HostSteps::WavesOf(int layer) const {
  const int home = model_.plan.vram.HomeOf(layer);
  return home >= 0 ? waves_[home].get() : nullptr;
}

absl::Status HostSteps::Dispatch(HostStep step, const Note& note) {
  if ((step == HostStep::kBegin || step == HostStep::kKvGather) && distrust_.exchange(false)) {
    for (const auto& waves : waves_) {
      if (waves != nullptr) waves->cache().Clear();
    }
    if (KvStore* store = model_.kv->store()) store->ForgetVram();
  }
  switch (step) {
    case HostStep::kMatmul: {
      const tierline_product product{note.target, note.rows, note.y};
      return CpuMatmul(model_, {&product, 1}, note.x, note.tokens, note.cols);
    }
    case HostStep::kExperts: {
      const auto* ids = static_cast<const int32_t*>(note.ids);
      TIERLINE_TRY(model_.Layer(note.target, std::span(ids, note.tokens * note.top_k)).status());
      return CpuExperts(model_, {note.target, note.x, note.tokens, note.cols, ids, note.weights,
                                 note.top_k, note.y});
    }
    case HostStep::kRows:
      return Rows(model_, note.target, std::span(static_cast<int64_t*>(note.ids), note.tokens),
                  note.y);
    case HostStep::kKvAppend:
      return model_.kv->store()->Append(
          *note.kv, std::span(reinterpret_cast<uint8_t*>(note.x), note.tokens * note.cols));
    case HostStep::kKvGather:
      return GatherKv(note);
    case HostStep::kRecord:
    case HostStep::kBegin:
      model_.routing_log->Add(note.target,
                              std::span(static_cast<int32_t*>(note.ids), note.tokens * note.top_k),
                              note.tokens);
      if (step == HostStep::kRecord) break;
      mailbox_.alarms->call_failed = 0;
      return WavesOf(note.target)->Begin(note);
    case HostStep::kNextWave:
      return WavesOf(note.target)->NextWave();
    case HostStep::kRunOnCpu:
      return WavesOf(note.target)->RunOnCpu();
    case HostStep::kReleaseRam:
      WavesOf(note.target)->ReleaseRam();
      model_.lookahead->GuessNext([&](const UnitKey& unit) ABSL_NO_THREAD_SAFETY_ANALYSIS {
        ExpertWaves* waves = WavesOf(unit.layer);
        return waves != nullptr && waves->cache().Holds(unit);
      });
      break;
    case HostStep::kNothing:
      break;
  }
  return absl::OkStatus();
}

// The note's `x` is room for the moves, and its `y` is the caller's array in VRAM.
absl::Status HostSteps::GatherKv(const Note& note) const {
  KvMoves moves = KvMoves::In(reinterpret_cast<uint8_t*>(note.x), note.tokens, note.cols);
  moves.fills.Clear();
  moves.copies.Clear();
  return model_.kv->store()->ListGather(
      *note.kv, std::span(static_cast<int64_t*>(note.ids), note.tokens),
      reinterpret_cast<uint8_t*>(note.y), moves.fills, moves.copies);
}

// The stream goes on after an error, so its outputs must not look like an answer.
void HostSteps::SpoilOutputs(HostStep step, const Note& note) {
  if (step >= HostStep::kBegin) {
    mailbox_.alarms->call_failed = 1;
    WavesOf(note.target)->Abandon();
  } else if (step == HostStep::kKvGather) {
    KvMoves moves = KvMoves::In(reinterpret_cast<uint8_t*>(note.x), note.tokens, note.cols);
    moves.fills.Clear();
    moves.copies.Clear();
    model_.kv->store()->ForgetVram();
    uint8_t* spoilt = moves.fills.Stage(note.cols);
    std::fill_n(spoilt, note.cols, 0xFF);
    for (int64_t block = 0; block < note.tokens; ++block)
      moves.copies.AddPinned(reinterpret_cast<uint8_t*>(note.y) + block * note.cols, spoilt,
                             note.cols);
  } else if (step <= HostStep::kRows) {
    std::fill_n(note.y, note.tokens * note.rows, NAN);
  }
}

void HostSteps::Run(HostStep step) noexcept {
  const Timeline::Span span(model_.timeline(), "hand-off", "host step");
  const Note note = *mailbox_.note;
  const absl::MutexLock lock(&mutex_);
  absl::Status status;
  try {
    status = Dispatch(step, note);
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (status.ok()) return;
  SpoilOutputs(step, note);
  const absl::MutexLock errors_lock(&errors_mutex_);
  errors_[note.blocking ? 1 : 0].Update(status);
}

absl::Status HostSteps::TakeError(bool blocking) {
  const absl::MutexLock lock(&errors_mutex_);
  absl::Status status = std::exchange(errors_[blocking ? 1 : 0], absl::OkStatus());
  if (!blocking && std::atomic_ref(mailbox_.alarms->bad_id).exchange(0) != 0)
    status.Update(BadArgument("a submitted call named an expert or a row that does not exist"));
  return status;
}

void HostSteps::DistrustCaches() { distrust_ = true; }

void HostSteps::DropCached(std::vector<UnitKey>& experts) {
  // A hint must not wait for a step.
  if (!mutex_.TryLock()) return;
  ExpertWaves* waves = experts.empty() ? nullptr : WavesOf(experts[0].layer);
  if (waves != nullptr)
    std::erase_if(experts, [&](const UnitKey& expert) { return waves->cache().Holds(expert); });
  mutex_.Unlock();
}

}  // namespace tierline
