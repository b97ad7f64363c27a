#include "runtime/kv/tier.h"

#include "io/atomic_file.h"
#include "runtime/gpu/gpu_tier.h"

namespace tierline {
namespace {

// Enough to keep track of about 15 times what RAM holds, in pages of 8 KiB.
int64_t BookkeepingBytes(int64_t budget) { return budget / 16; }

}  // namespace

absl::StatusOr<std::unique_ptr<KvTier>> KvTier::Make(Model& model, Device& device,
                                                     std::filesystem::path folder, IoMethod io) {
  const int64_t budget = model.plan.request.kv_ram_bytes;
  Arena ram;
  if (budget > 0) {
    if (budget < KvPages::kLeastRamBytes)
      return OverBudget("kv-ram must be at least %s", FormatSize(KvPages::kLeastRamBytes));
    TIERLINE_ASSIGN(ram, device.Allocate(budget - BookkeepingBytes(budget) -
                                         AtomicFile::kFewCachedBytes - kMaxBufferedBytes));
  }
  return std::unique_ptr<KvTier>(new KvTier(model, std::move(ram), std::move(folder), io));
}

absl::Status KvTier::Define(KvLayout layout) {
  const absl::MutexLock lock(&mutex_);
  if (ram_.size() == 0)
    return BadArgument("the KV store needs a budget; open the model with kv-ram");
  if (store_ != nullptr) return BadArgument("the KV store is already defined");
  TIERLINE_TRY(layout.Check());
  TIERLINE_ASSIGN(const uint64_t fingerprint, model_.Fingerprint());
  TIERLINE_ASSIGN(auto reader, MakeReader(io_));
  constexpr int64_t kBuffer = Parking::kBufferBytes;
  TIERLINE_ASSIGN(auto pages,
                  KvPages::Make({layout.PageBytes(), ram_.Slice(kBuffer, ram_.size() - kBuffer),
                                 model_.gpus != nullptr ? model_.gpus->kv_pool() : Arena(),
                                 BookkeepingBytes(model_.plan.request.kv_ram_bytes), folder_,
                                 std::move(reader), counters_, model_.timeline()}));
  store_ = std::make_unique<KvStore>(std::move(layout), std::move(pages), counters_);
  parking_.emplace(
      Parking{*store_, fingerprint, ram_.Slice(0, kBuffer), io_, counters_, model_.timeline()});
  defined_ = store_.get();
  return absl::OkStatus();
}

absl::Status KvTier::Park(const KvSequence& sequence, const std::filesystem::path& path) {
  TIERLINE_TRY(model_.CheckMayReplace(path));
  const absl::MutexLock lock(&mutex_);
  return parking_->Park(sequence, path);
}

absl::StatusOr<KvSequence> KvTier::Restore(const std::filesystem::path& path) {
  const absl::MutexLock lock(&mutex_);
  return parking_->Restore(path);
}

}  // namespace tierline
