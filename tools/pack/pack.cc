#include "tools/pack/pack.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "io/fingerprint.h"
#include "io/sizes.h"
#include "placement/machine.h"
#include "tools/pack/piece_encoder.h"

namespace tierline {
namespace {

// Each thread does up to this many pieces between two saves: a few seconds of encoding.
constexpr int64_t kMostPiecesEach = 32;
// Until it is saved, a piece is in the page cache, with a page more at each end of its parts.
constexpr int64_t kCachedPieceBytes = kPieceBytes + 4 * kPageBytes;

// Numbers the pieces: those of the encodings, and then those of the copies.
class Pieces {
 public:
  explicit Pieces(const Recipe& recipe) : recipe_(recipe) {
    for (const Encoding& encoding : recipe.encodings)
      starts_.push_back(count() + encoding.pieces_per_matrix() * encoding.source->count());
    for (const Copy& copy : recipe.copies)
      starts_.push_back(count() + CeilDiv(copy.from.bytes, kPieceBytes));
  }

  int64_t count() const { return starts_.back(); }
  absl::Status Run(int64_t piece, PieceEncoder& encoder) const {
    const size_t job = std::ranges::upper_bound(starts_, piece) - starts_.begin() - 1;
    const size_t encodings = recipe_.encodings.size();
    return job < encodings ? encoder.Run(recipe_.encodings[job], piece - starts_[job])
                           : encoder.Run(recipe_.copies[job - encodings], piece - starts_[job]);
  }

 private:
  const Recipe& recipe_;
  std::vector<int64_t> starts_ = {0};
};

absl::StatusOr<uint64_t> JobOf(const Recipe& recipe) {
  TIERLINE_ASSIGN(uint64_t hash, Fingerprint(recipe.source));
  const auto add = [&](const auto& values) {
    hash = XXH3_64bits_withSeed(values.data(), std::span(values).size_bytes(), hash);
  };
  add(recipe.layout.header);
  for (const Encoding& encoding : recipe.encodings) add(encoding.factors);
  // The fingerprint only samples the weights.
  const auto add_times = [&](const Files& files) {
    for (const auto& file : files)
      add(std::array{std::filesystem::last_write_time(file->path()).time_since_epoch().count()});
  };
  add_times(recipe.source.files);
  if (recipe.calibration) add_times(recipe.calibration->files());
  return hash;
}

struct Allowance {
  int threads;
  int64_t pieces_between_saves;
};

absl::StatusOr<Allowance> AllowanceFor(const PackSettings& settings, int64_t encoder_bytes) {
  const Machine machine = Machine::Detect();
  const int64_t budget = settings.ram_bytes.value_or(machine.DefaultRamBudget());
  // The program, the recipe and all that made it, and room for its code to be paged in.
  const int64_t held =
      RoundUp(kKiB * ReadNumber("/proc/self/status", "VmHWM:").value_or(0), kMiB) + 4 * kMiB;
  const int64_t each = encoder_bytes + kCachedPieceBytes;
  if (budget < held + each) {
    return OverBudget("a RAM budget of %s cannot work; the smallest that can is %s",
                      FormatSize(budget), FormatSize(RoundUp(held + each, kMiB) + 2 * kMiB));
  }
  const int64_t threads =
      std::min<int64_t>(settings.threads.value_or(machine.cores), (budget - held) / each);
  return Allowance{static_cast<int>(threads),
                   std::min(threads * kMostPiecesEach,
                            (budget - held - threads * encoder_bytes) / kCachedPieceBytes)};
}

}  // namespace

absl::StatusOr<PackRun> WritePacked(const Recipe& recipe, const PackSettings& settings,
                                    absl::FunctionRef<void(int64_t done, int64_t total)> progress) {
  TIERLINE_ASSIGN(const Allowance allowed, AllowanceFor(settings, PieceEncoder::MostBytes(recipe)));
  TIERLINE_ASSIGN(const uint64_t job, JobOf(recipe));
  TIERLINE_ASSIGN(const auto output,
                  ResumableFile::Open(settings.output, recipe.layout.file_bytes, job));
  const Pieces pieces(recipe);
  const int64_t resumed = output->progress();
  if (resumed < 0 || resumed > pieces.count())
    return BadFile("%s is damaged; remove it",
                   ResumableFile::PartialPath(settings.output).string());

  tbb::task_arena arena(allowed.threads);
  std::vector<std::unique_ptr<PieceEncoder>> encoders(allowed.threads);
  for (auto& encoder : encoders) encoder = std::make_unique<PieceEncoder>(recipe, *output);
  while (output->progress() < pieces.count()) {
    const int64_t first = output->progress();
    std::vector<absl::Status> results(
        std::min(allowed.pieces_between_saves, pieces.count() - first));
    arena.execute([&] {
      tbb::parallel_for(
          int64_t{0}, std::ssize(results),
          [&](int64_t i) {
            results[i] =
                pieces.Run(first + i, *encoders[tbb::this_task_arena::current_thread_index()]);
          },
          tbb::simple_partitioner());
    });
    for (const absl::Status& result : results) {
      // No later run could get past weights that cannot be encoded.
      if (absl::IsInvalidArgument(result)) remove(ResumableFile::PartialPath(settings.output));
      TIERLINE_TRY(result);
    }
    TIERLINE_TRY(output->Save(first + std::ssize(results)));
    progress(output->progress(), pieces.count());
  }
  TIERLINE_TRY(output->Commit(recipe.layout.header));
  return PackRun{allowed.threads,
                 static_cast<double>(resumed) / static_cast<double>(pieces.count())};
}

}  // namespace tierline
