// Opening and closing the tier, and taking turns on it. gpu_calls.cc has the operations.
#include "runtime/gpu/gpu_tier.h"

#include <algorithm>

#include "io/stopwatch.h"
#include "kernels/random.h"
#include "runtime/gpu/self_check.h"

namespace tierline {

GpuTier::GpuTier(Model& model, Mailbox mailbox)
    : model_(model), mailbox_(std::move(mailbox)), steps_(model, mailbox_) {}

GpuTier::~GpuTier() { Drain().IgnoreError(); }

absl::StatusOr<std::unique_ptr<GpuTier>> GpuTier::Open(Model& model,
                                                       std::vector<std::unique_ptr<Gpu>> gpus,
                                                       const Seams& seams) {
  TIERLINE_ASSIGN(Mailbox mailbox, Mailbox::Allocate(*gpus[0], model.plan));
  std::unique_ptr<GpuTier> tier(new GpuTier(model, std::move(mailbox)));
  for (int index = 0; index < std::ssize(gpus); ++index) {
    TIERLINE_ASSIGN(auto card, Card::Load(std::move(gpus[index]), index, *model.store));
    tier->cards_.push_back(std::move(card));
  }
  TIERLINE_TRY(tier->Start(seams));
  return tier;
}

absl::Status GpuTier::Start(const Seams& seams) {
  Gpu& gpu = *first().gpu;
  TIERLINE_ASSIGN(host_, Lane::On(gpu));
  TIERLINE_ASSIGN(entered_, Signal::On(gpu));
  TIERLINE_ASSIGN(handoff_method_, gpu.ServeHostSteps([this](int step) {
    steps_.Run(static_cast<HostStep>(step));
  }));
  if (model_.plan.vram.has_cache()) {
    for (const Arena& pool : model_.store->ExpertPools()) pinned_.Add(gpu, pool);
  }
  for (const auto& card : cards_) {
    TIERLINE_ASSIGN(const SplitRates rates, Measure(*card));
    if (card == cards_[0]) rates_ = rates;
    steps_.AddWaves(card->caches_experts
                        ? std::make_unique<ExpertWaves>(model_, *card, mailbox_, pinned_,
                                                        seams.split_rates.value_or(rates),
                                                        seams.on_vram_freed)
                        : nullptr);
  }
  for (int index = 0; index < std::ssize(cards_); ++index)
    TIERLINE_TRY(steps_.MakeCache(index, plans_[index].cache_bytes));
  return absl::OkStatus();
}

// Sends bytes to VRAM and back, which also checks the two kernels that move them.
absl::StatusOr<SplitRates> GpuTier::Measure(Card& card) {
  constexpr int kRounds = 8;
  const auto seconds_each = [&](absl::FunctionRef<void()> queue) -> absl::StatusOr<double> {
    queue();
    TIERLINE_TRY(Drain());
    const Stopwatch watch;
    for (int round = 0; round < kRounds; ++round) queue();
    TIERLINE_TRY(Drain());
    return watch.seconds() / kRounds;
  };
  const int64_t bytes = std::min(mailbox_.exchange.size() / 2, kMostMeasuredBytes) / 16 * 16;
  uint8_t* sent = mailbox_.exchange.data();
  Random(card.gpu->facts().ordinal).Fill(std::span(sent, 2 * bytes));
  UploadList& list = mailbox_.uploads[0];
  list.Clear();
  list.AddPinned(card.scratch.data(), sent, bytes);

  SplitRates rates{.gpu_pass = card.pass_seconds};
  TIERLINE_ASSIGN(const double upload, seconds_each([&] { card.Upload(list.arguments()); }));
  rates.upload_byte = upload / static_cast<double>(bytes);
  card.launcher.Post({.moves = {{{sent + bytes, card.scratch.data(), bytes}}}});
  TIERLINE_ASSIGN(rates.handoff, seconds_each([&] { CallHost(host_, HostStep::kNothing); }));
  if (!std::equal(sent, sent + bytes, sent + bytes)) return Disagreement(*card.gpu, "a copy");
  return rates;
}

void GpuTier::CallHost(const Lane& lane, HostStep step) {
  first().gpu->CallHost(lane.stream, static_cast<int>(step));
}

absl::Status GpuTier::Drain() {
  absl::Status status;
  for (const auto& card : cards_) {
    for (const Lane& lane : {card->upload, card->compute})
      status.Update(card->gpu->Finish(lane.stream));
  }
  if (host_.stream != nullptr) status.Update(first().gpu->Finish(host_.stream));
  return status;
}

absl::Status GpuTier::InTurn(std::optional<Stream> stream,
                             absl::FunctionRef<absl::Status()> queue) {
  const absl::MutexLock lock(&turn_);
  if (stream) {
    entered_.Raise(*stream);
    first().compute.Await(entered_);
    TIERLINE_TRY(first().gpu->TakeError());
  }
  absl::Status status = queue();
  for (const auto& card : cards_) status.Update(card->gpu->TakeError());
  if (absl::IsInternal(status)) {
    Drain().IgnoreError();
    steps_.DistrustCaches();
  }
  if (!stream) status.Update(steps_.TakeError(true));
  return status;
}

void GpuTier::WaitUntilIdle() {
  const absl::MutexLock lock(&turn_);
  Drain().IgnoreError();
}

absl::Status GpuTier::SetBudget(
    int gpu, int64_t bytes,
    absl::FunctionRef<void(std::span<const int64_t>, std::span<const GpuPlan>)> changed) {
  if (gpu < 0 || gpu >= std::ssize(cards_))
    return BadArgument("the model has %d GPUs, numbered from 0", cards_.size());
  const Plan& plan = model_.plan;
  TIERLINE_ASSIGN(const GpuPlan next,
                  plan.vram.WithBudget(gpu, bytes, gpu == 0 ? plan.request.host_vram_bytes : 0,
                                       model_.manifest));
  const absl::MutexLock lock(&turn_);
  TIERLINE_TRY(Drain());
  if (absl::Status status = steps_.MakeCache(gpu, next.cache_bytes); !status.ok()) {
    steps_.MakeCache(gpu, plans_[gpu].cache_bytes).IgnoreError();
    return status;
  }
  budgets_[gpu] = bytes;
  plans_[gpu] = next;
  changed(budgets_, plans_);
  return absl::OkStatus();
}

absl::Status GpuTier::CollectTimeline() {
  const absl::MutexLock lock(&turn_);
  TIERLINE_TRY(Drain());
  for (const auto& card : cards_) {
    card->compute_timeline.MoveTo(model_.timeline());
    card->upload_timeline.MoveTo(model_.timeline());
  }
  return absl::OkStatus();
}

absl::Status GpuTier::Wait(Event event) {
  const absl::MutexLock lock(&turn_);
  first().gpu->Wait(stream(), event);
  return first().gpu->TakeError();
}

absl::Status GpuTier::Record(Event event) {
  const absl::MutexLock lock(&turn_);
  first().gpu->Record(event, stream());
  return first().gpu->TakeError();
}

absl::Status GpuTier::Join(Stream stream) {
  const absl::MutexLock lock(&turn_);
  Lane{stream, entered_}.Follow(first().compute);
  return first().gpu->TakeError();
}

}  // namespace tierline
