#include "placement/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tierline {
namespace {

// Forking and joining the threads, and preparing an input while the others wait.
constexpr double kSharedCallSeconds = 8e-6;

// Calls visit(count, chance) for the counts of `most` trials that have this mean. A layer waits for
// its slowest part, so the time of the mean would be too short.
template <class Visit>
void ForEachCount(double mean, double most, bool certain, Visit visit) {
  const double trials = std::ceil(most);
  if (certain || mean <= 0 || mean >= most || mean > 16) return visit(std::min(mean, most), 1.0);
  const double odds = mean / (trials - mean);
  double chance = std::pow(1 - mean / trials, trials);
  for (int count = 0; count <= trials && (count < mean || chance > 1e-4); ++count) {
    visit(std::min<double>(count, most), chance);
    chance *= odds * (trials - count) / (count + 1);
  }
}

class Timer {
 public:
  Timer(const Pass& pass, const Hardware& hardware)
      : gpu_(hardware.gpu),
        drive_(hardware.drive),
        cores_(hardware.cpu.CoresAt(pass.threads)),
        ram_bytes_per_second_(hardware.cpu.BytesPerSecondAt(pass.threads)),
        call_seconds_(pass.threads > 1 ? kSharedCallSeconds : 0),
        handoff_seconds_(pass.gpu_layers > 0 ? gpu_.handoff_seconds : 0) {}

  PassTime Of(const MatrixWork& work) const {
    PassTime time;
    if (work.tier == Tier::kVram) {
      time[Limit::kGpu] = OnGpu(work.weights, work.bytes, work.rate, work.tokens);
      time.vram_bytes = work.bytes;
      return time;
    }
    const auto [limit, compute] = OnCpu(work.weights, work.bytes, work.rate, work.tokens);
    time[limit] = compute + work.calls * call_seconds_;
    time[Limit::kLaunches] = work.calls * handoff_seconds_;
    time.ram_bytes = work.bytes;
    if (work.tier == Tier::kRam) return time;
    // Bands of 1 MiB come in groups through a small pool, so their reading is not hidden.
    const double bands = work.bytes / (1 << 20);
    time[Limit::kDrive] = (work.calls + bands / kBandsAtOnce) * drive_.latency_seconds +
                          work.bytes / drive_.bytes_per_second + bands * drive_.read_cpu_seconds;
    time.read_bytes = work.bytes;
    return time;
  }

  PassTime Of(const ExpertWork& work) const {
    PassTime time;
    const double from_drive = work.ram_misses / std::max(work.vram_misses, 1e-9);
    ForEachCount(work.vram_misses, work.used, work.counted, [&](double misses, double chance) {
      const PassTime compute = Compute(work, misses);
      time.Add(compute, chance);
      ForEachCount(misses * from_drive, misses, work.counted, [&](double reads, double also) {
        time[Limit::kDrive] += chance * also * Stall(work, compute.total(), reads);
      });
    });
    time[Limit::kLaunches] =
        work.vram_misses_go != ExpertWork::Misses::kNone ? handoff_seconds_ : 0;
    time.read_bytes = work.ram_misses * work.bytes;
    return time;
  }

  PassTime Of(const Transfer& transfer) const {
    PassTime time{.upload_bytes = transfer.upload_bytes, .read_bytes = transfer.read_bytes};
    if (transfer.upload_bytes > 0)
      time[Limit::kLink] = transfer.upload_bytes / gpu_.link_bytes_per_second;
    time[Limit::kDrive] =
        transfer.rounds * drive_.latency_seconds + Reading(transfer.read_bytes, transfer.reads);
    return time;
  }

 private:
  // Reads that run together end together.
  static constexpr double kBandsAtOnce = 4;

  double OnGpu(double weights, double bytes, const KernelRate& rate, double tokens) const {
    return std::max(weights * rate.SecondsPerWeight(tokens), bytes / gpu_.bytes_per_second);
  }

  std::pair<Limit, double> OnCpu(double weights, double bytes, const KernelRate& rate,
                                 double tokens) const {
    const double multiplying = weights * rate.SecondsPerWeight(tokens) / cores_;
    const double reading = bytes / ram_bytes_per_second_;
    return {reading > multiplying ? Limit::kRam : Limit::kCpu, std::max(reading, multiplying)};
  }

  double Reading(double bytes, double reads) const {
    // The bandwidth already has the cost of large reads in it.
    const double small_reads = std::max(reads - bytes / DriveRates::kLargeReadBytes, 0.0);
    return bytes / drive_.bytes_per_second + small_reads / drive_.reads_per_second;
  }

  PassTime Compute(const ExpertWork& work, double misses) const {
    using Misses = ExpertWork::Misses;
    const auto [limit, cpu] = OnCpu(work.weights, work.bytes, work.cpu_rate, work.tokens_each);
    const bool has_gpu = gpu_.bytes_per_second > 0;
    const double gpu =
        has_gpu ? OnGpu(work.weights, work.bytes, work.gpu_rate, work.tokens_each) : 0;
    const double link = has_gpu ? work.bytes / gpu_.link_bytes_per_second : 0;
    const auto with_uploads = [&, cpu_limit = limit, on_cpu = cpu](double uploads) {
      const double on_gpu = work.used - misses + uploads;
      PassTime gpu_side;
      gpu_side[Limit::kLink] = uploads * link;
      // Only later waves hide the kernels behind the uploads.
      gpu_side[Limit::kGpu] = on_gpu * gpu - std::min(on_gpu * gpu, uploads * link) *
                                                 (1 - 32 / std::max(uploads, 32.0));
      PassTime cpu_side;
      cpu_side[cpu_limit] = (misses - uploads) * on_cpu;
      PassTime bus;
      bus[Limit::kRam] =
          misses * work.bytes / std::max(ram_bytes_per_second_, gpu_.link_bytes_per_second);
      PassTime time = std::ranges::max({gpu_side, cpu_side, bus}, {}, &PassTime::total);
      time.vram_bytes = on_gpu * work.bytes;
      time.ram_bytes = (misses - uploads) * work.bytes;
      time.upload_bytes = uploads * work.bytes;
      return time;
    };
    if (work.vram_misses_go != Misses::kSplit)
      return with_uploads(work.vram_misses_go == Misses::kUploaded ? misses : 0);
    const double even =
        std::clamp((misses * cpu - (work.used - misses) * gpu) / (cpu + link + gpu), 0.0, misses);
    return std::ranges::min(with_uploads(std::floor(even)),
                            with_uploads(std::min(std::ceil(even), misses)), {}, &PassTime::total);
  }

  // What reading adds to a layer. Hits run meanwhile, and the last to arrive runs after.
  double Stall(const ExpertWork& work, double compute, double misses) const {
    if (misses <= 0) return 0;
    const double starting = misses * work.reads * drive_.read_cpu_seconds;
    const double reading = std::min(misses, 1.0) * drive_.latency_seconds +
                           Reading(misses * work.bytes, misses * work.reads);
    if (work.hits_wait) return reading;
    const double last = compute / work.used * std::min(misses, kBandsAtOnce);
    return std::max(starting, reading + last - compute);
  }

  const GpuRates& gpu_;
  const DriveRates& drive_;
  double cores_;
  double ram_bytes_per_second_;
  double call_seconds_;
  double handoff_seconds_;
};

}  // namespace

std::string_view LimitName(Limit limit) {
  constexpr std::array kNames = {"GPU kernels", "launches and hand-offs",
                                 "CPU kernels", "RAM bandwidth",
                                 "PCIe link",   "drive"};
  return kNames[static_cast<size_t>(limit)];
}

void PassTime::Add(const PassTime& other, double times) {
  for (const Limit limit : kAllLimits) (*this)[limit] += times * other[limit];
  vram_bytes += times * other.vram_bytes;
  ram_bytes += times * other.ram_bytes;
  upload_bytes += times * other.upload_bytes;
  read_bytes += times * other.read_bytes;
}

double PassTime::total() const { return std::reduce(seconds.begin(), seconds.end()); }

Limit PassTime::bottleneck() const {
  return kAllLimits[std::ranges::max_element(seconds) - seconds.begin()];
}

double PassTime::least(const Hardware& hardware) const {
  const auto over = [](double bytes, double rate) { return bytes > 0 ? bytes / rate : 0; };
  return std::max({over(vram_bytes, hardware.gpu.bytes_per_second),
                   over(ram_bytes, hardware.cpu.bytes_per_second),
                   over(upload_bytes, hardware.gpu.link_bytes_per_second),
                   over(read_bytes, hardware.drive.bytes_per_second)});
}

PassTime TimeOf(const Pass& pass, const Hardware& hardware) {
  const Timer timer(pass, hardware);
  PassTime time = timer.Of(pass.transfer);
  time[Limit::kLaunches] = pass.gpu_layers * hardware.gpu.layer_seconds;
  for (const MatrixWork& work : pass.matrices) time.Add(timer.Of(work));
  for (const ExpertWork& work : pass.experts) time.Add(timer.Of(work), work.layers);
  return time;
}

}  // namespace tierline
