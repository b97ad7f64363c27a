#include "runtime/gpu/host_steps.h"

#include <cmath>

#include "runtime/operations.h"

namespace tierline {

void HostSteps::AddWaves(std::unique_ptr<ExpertWaves> waves) {
  const absl::MutexLock lock(&mutex_);
  waves_.push_back(std::move(waves));
}

ExpertWaves* HostSteps::WavesOf(int layer) const {
  const int home = model_.plan.vram.HomeOf(layer);
  return home >= 0 ? waves_[home].get() : nullptr;
}

absl::Status HostSteps::Dispatch(HostStep step, const Note& note) {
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
    case HostStep::kBegin:
      mailbox_.alarms->call_failed = 0;
      if (distrust_.exchange(false)) {
        for (const auto& waves : waves_) {
          if (waves != nullptr) waves->cache().Clear();
        }
      }
      return WavesOf(note.target)->Begin(note);
    case HostStep::kNextWave:
      return WavesOf(note.target)->NextWave();
    case HostStep::kRunOnCpu:
      return WavesOf(note.target)->RunOnCpu();
    case HostStep::kReleaseRam:
      WavesOf(note.target)->ReleaseRam();
      break;
    case HostStep::kNothing:
      break;
  }
  return absl::OkStatus();
}

void HostSteps::Run(HostStep step) noexcept {
  const Note note = *mailbox_.note;
  const absl::MutexLock lock(&mutex_);
  absl::Status status;
  try {
    status = Dispatch(step, note);
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (status.ok()) return;
  // The stream goes on, so its outputs must not look like an answer.
  if (step >= HostStep::kBegin) {
    mailbox_.alarms->call_failed = 1;
    WavesOf(note.target)->Abandon();
  } else {
    std::fill_n(note.y, note.tokens * note.rows, NAN);
  }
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
