#include "tools/command/bench_machine.h"

#include <algorithm>
#include <barrier>
#include <ctime>
#include <deque>
#include <numeric>
#include <thread>

#include "io/read_queue.h"
#include "io/stopwatch.h"
#include "kernels/vector_ops.h"
#include "tools/benchmarks/kernel_case.h"

namespace tierline {
namespace {

constexpr int64_t kReadBytes = DriveRates::kLargeReadBytes;
constexpr int kReadsPerExpert = 3;
constexpr int64_t kOwnFileBytes = 256 * kMiB;

// The sum of what `measure` returns on each thread, which gets its own part of the pool.
double OnThreads(const Topology& topology, const Arena& pool, int count,
                 absl::FunctionRef<double(const Arena&, std::barrier<>&)> measure) {
  std::vector<double> rates(count);
  std::barrier start(count);
  const int64_t bytes = pool.size() / count / kPageBytes * kPageBytes;
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      const auto kept = topology.KeepThreadOnFastCores();
      rates[i] = measure(pool.Slice(i * bytes, bytes), start);
    });
  }
  threads.clear();
  return std::reduce(rates.begin(), rates.end());
}

double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Reads a second, with `groups` of `each` random reads under way.
absl::StatusOr<double> ReadRate(ReadQueue& queue, int64_t file_bytes, const Arena& pool,
                                int64_t bytes, int each, int groups) {
  Random random(bytes + groups);
  std::deque<ReadGroup> reads(groups);
  std::vector<ReadRequest> requests(each);
  absl::Status status;
  int64_t count = 0;
  double paused = 0;
  const Stopwatch watch;
  for (; status.ok() && watch.seconds() < 0.5; ++count) {
    ReadGroup& group = reads[count % groups];
    queue.WaitUntil([&] { return group.done(); });
    status = group.status();
    uint8_t* buffer = pool.data() + count % groups * each * bytes;
    // Reads are slower into memory that a core has just used, as a small cache's is.
    if (const Stopwatch pause; groups == 1) {
      VectorOpsFor(BestIsa()).checksum(buffer, each * bytes);
      paused += pause.seconds();
    }
    for (int i = 0; i < each; ++i) {
      requests[i] = {{0, random.Below((file_bytes - bytes) / kPageBytes) * kPageBytes, bytes},
                     buffer + i * bytes,
                     &group};
    }
    queue.Submit(requests, Priority::kDemand);
  }
  queue.WaitUntil([&] { return std::ranges::all_of(reads, &ReadGroup::done); });
  TIERLINE_TRY(status);
  return static_cast<double>(count * each) / (watch.seconds() - paused);
}

absl::StatusOr<std::pair<std::unique_ptr<File>, int64_t>> FileToRead(const std::string& model,
                                                                     const std::string& folder,
                                                                     const Arena& pool) {
  if (!model.empty()) {
    TIERLINE_ASSIGN(Container container, OpenContainer(model));
    auto& largest = *std::ranges::max_element(container.files, {}, &File::size);
    if (const int64_t bytes = largest->size(); bytes >= kOwnFileBytes)
      return std::pair(std::move(largest), bytes);
  }
  TIERLINE_ASSIGN(auto file, File::MakeTemporary(folder));
  // A drive or a file system may compress.
  const std::span bytes(pool.data(), kOwnFileBytes);
  Random(1).Fill(bytes);
  TIERLINE_TRY(file->Write(0, bytes));
  return std::pair(std::move(file), kOwnFileBytes);
}

}  // namespace

double Rate(absl::FunctionRef<void()> step) {
  step();
  std::array<double, 5> rates{};
  for (double& rate : rates) {
    const Stopwatch watch;
    for (; watch.seconds() < 0.015; ++rate) step();
    rate /= watch.seconds();
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

void MeasureAllCores(const Topology& topology, const Arena& pool, CpuRates& cpu) {
  const auto read = [&](const Arena& part, std::barrier<>& start) {
    start.arrive_and_wait();
    return Rate([&] { VectorOpsFor(cpu.isa).checksum(part.data(), part.size()); }) *
           static_cast<double>(part.size());
  };
  // Its look-ups, and not memory, set this kernel's rate.
  const KernelCase subject{"", FindCodec("TQK6"), {64, 2560}};
  const auto multiply = [&](const Arena& part, std::barrier<>& start) {
    KernelRun run(subject, {cpu.isa}, part.Slice(0, std::min(part.size(), 4 * kMiB)));
    start.arrive_and_wait();
    return Rate([&] { run.Step(1); });
  };
  std::array<double, 7> bandwidths{};
  std::array<double, 3> scalings{};
  for (double& bandwidth : bandwidths) bandwidth = OnThreads(topology, pool, cpu.cores, read);
  for (double& scaling : scalings)
    scaling = OnThreads(topology, pool, cpu.cores, multiply) / cpu.cores /
              OnThreads(topology, pool, 1, multiply);
  std::ranges::sort(scalings);
  cpu.bytes_per_second = std::max(std::ranges::max(bandwidths), cpu.core_bytes_per_second);
  cpu.scaling = std::min(scalings[1], 1.0);
}

absl::StatusOr<DriveRates> MeasureDrive(const std::string& model, const std::string& folder,
                                        IoMethod io, const Arena& pool) {
  Files files(1);
  int64_t file_bytes = 0;
  TIERLINE_ASSIGN(std::tie(files[0], file_bytes), FileToRead(model, folder, pool));
  TIERLINE_ASSIGN(auto reader, MakeReader(io));
  ReadQueue queue(files, std::move(reader));
  DriveRates drive{"this drive", true};
  TIERLINE_ASSIGN(const double large,
                  ReadRate(queue, file_bytes, pool, kReadBytes, 8 * kReadsPerExpert, 1));
  TIERLINE_ASSIGN(drive.reads_per_second, ReadRate(queue, file_bytes, pool, kPageBytes, 32, 4));
  const Stopwatch watch;
  const double before = ThreadSeconds();
  TIERLINE_ASSIGN(const double alone,
                  ReadRate(queue, file_bytes, pool, kReadBytes, kReadsPerExpert, 1));
  drive.bytes_per_second = large * kReadBytes;
  drive.latency_seconds = kReadsPerExpert * std::max(1 / alone - 1 / large, 0.0);
  drive.read_cpu_seconds = (ThreadSeconds() - before) / watch.seconds() / alone;
  return drive;
}

}  // namespace tierline
