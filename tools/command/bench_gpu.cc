#include "tools/command/bench_gpu.h"

#include "runtime/gpu/open_gpus.h"
#include "tools/benchmarks/gpu_case.h"

namespace tierline {

absl::StatusOr<Json> TimeGpuKernels(const Options& options, std::span<const KernelCase> cases,
                                    std::span<const int> token_counts) {
  TIERLINE_ASSIGN(const OpenedGpus opened, OpenedGpus::For(options));
  if (opened.gpus.empty()) return Json();
  Gpu& gpu = *opened.gpus[0];
  TIERLINE_ASSIGN(Stream stream, gpu.MakeStream());
  TIERLINE_ASSIGN(const double copy_rate, TimeGpuCopy(gpu, stream));
  Json report = {{"name", gpu.facts().name},
                 {"vram_bytes", gpu.facts().total_bytes},
                 {"copy_gb_s", copy_rate * 1e-9},
                 {"kernels", Json::array()}};
  ProgressLine line("timing GPU kernels");
  for (const KernelCase& subject : cases) {
    line.Update(&subject - cases.data(), std::ssize(cases));
    if (subject.unpacked || !subject.codec->on_gpu) continue;
    Json result = {{"name", subject.name}, {"kernel", subject.kernel()}};
    for (const int tokens : token_counts) {
      TIERLINE_ASSIGN(const GpuRate rate, TimeOnGpu(gpu, stream, subject, options.exact, tokens));
      result.emplace("shape", rate.what);
      result["gmac_s"][std::to_string(tokens)] = rate.weights_per_second * tokens * 1e-9;
      if (tokens == 1) result["gb_s"] = rate.bytes_per_second * 1e-9;
    }
    report["kernels"].push_back(result);
  }
  return report;
}

}  // namespace tierline
