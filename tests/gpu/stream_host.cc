#include "tests/gpu/stream_host.h"

#include "io/sizes.h"

namespace tierline {

const std::filesystem::path& GpuModelPath() {
  static const TempFolder kFolder;
  static const std::filesystem::path kPath = [] {
    Blueprint blueprint = TinyBlueprint();
    for (WeightBlueprint& weight : blueprint.weights) {
      if (weight.dims[0] == Tiny::kWidth && weight.dims.size() == 2 && weight.dims[1] > 1000)
        weight.dims[1] = weight.name.starts_with("blk.0.hc") ? 2001 : 320;
    }
    EXPECT_EQ(WriteModel(blueprint, kFolder / "gpu.gguf"), absl::OkStatus());
    return kFolder / "gpu.gguf";
  }();
  return kPath;
}

StreamHost::StreamHost(const api::Settings& settings, const std::filesystem::path& path,
                       Seams seams)
    : Host(settings, path, std::move(seams)),
      gpu(OpenGpu(tierline_describe(model())->gpu).value()),
      stream(gpu->MakeStream().value()),
      vram_(gpu->Allocate(8 * kMiB).value()),
      room_(vram_) {}

absl::Status StreamHost::Fetch(const float* from, std::span<float> to) const {
  room_ = Scratch(vram_);
  absl::Status status = ToStatus(tierline_join(model(), stream));
  gpu->Copy(stream, to.data(), from, 4 * std::ssize(to));
  status.Update(gpu->Finish(stream));
  status.Update(ToStatus(tierline_check(model())));
  return status;
}

absl::Status StreamHost::CallMatmul(std::vector<tierline_product> products,
                                    std::span<const float> x, int64_t cols,
                                    std::span<float> y) const {
  auto* out = Put<float>(y);
  for (tierline_product& product : products) product.y = out + (product.y - y.data());
  absl::Status status = ToStatus(
      tierline_submit_matmul(model(), products.data(), static_cast<int32_t>(products.size()),
                             Put(x), std::ssize(x) / cols, cols, stream));
  status.Update(Fetch(out, y));
  return status;
}

absl::Status StreamHost::CallExperts(int layer, std::span<const float> x,
                                     std::span<const int32_t> experts,
                                     std::span<const float> weights, std::span<float> y) const {
  const int64_t tokens = std::ssize(x) / Tiny::kWidth;
  auto* out = Put<float>(y);
  absl::Status status = ToStatus(tierline_submit_experts(
      model(), layer, Put(x), tokens, Tiny::kWidth, Put(experts), Put(weights),
      static_cast<int32_t>(std::ssize(experts) / tokens), out, stream));
  status.Update(Fetch(out, y));
  return status;
}

absl::Status StreamHost::CallRows(int32_t weight, std::span<const int64_t> rows,
                                  std::span<float> y) const {
  auto* out = Put<float>(y);
  absl::Status status =
      ToStatus(tierline_submit_rows(model(), weight, Put(rows), std::ssize(rows), out, stream));
  status.Update(Fetch(out, y));
  return status;
}

}  // namespace tierline
