#include "tests/runtime/host.h"

#include <absl/strings/str_split.h>

#include <numeric>

#include "io/sizes.h"
#include "placement/catalogue.h"
#include "runtime/handles.h"

namespace tierline {

absl::Status ToStatus(tierline_error* error) {
  const api::Error owned(error);
  if (!owned) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(tierline_error_code(error)), tierline_error_message(error)};
}

Host::Host(const api::Settings& settings, const std::filesystem::path& path, Seams seams,
           std::optional<HostThreads> lent) {
  Options options{.host_threads = lent};
  std::map<std::string, std::vector<int64_t>> above_least;
  for (const auto& [key, value] : settings) {
    if (!value.starts_with("least")) {
      EXPECT_EQ(options.Set(key, value), absl::OkStatus());
      continue;
    }
    for (const std::string& each : std::vector<std::string>(absl::StrSplit(value, ',')))
      above_least[key].push_back(each == "least" ? 0 : std::stoll(each.substr(5)) * kMiB);
  }
  // A CPU this slow never makes the planner leave a GPU unused, however small its budget.
  options.machine = MachineFile{TypicalHardware()};
  options.machine->hardware.cpu.kernels = TypicalKernels(Isa::kAvx2, 1e-3);
  const auto plan = [&] {
    PlanRequest request = options.RequestFor(Machine::Detect());
    for (const auto& bytes : options.vram_bytes) request.vram_bytes.push_back(*bytes);
    return Plan::Make(Footprints(*Manifest::Open(path), request.arithmetic), request).value();
  };
  if (const auto& extra = above_least["vram"]; !extra.empty()) {
    options.vram_bytes.assign(extra.size(), kGiB);
    const std::vector<int64_t> least = plan().vram.least_bytes;
    for (size_t gpu = 0; gpu < extra.size(); ++gpu)
      options.vram_bytes[gpu] = least[gpu] + extra[gpu];
  }
  if (const auto& extra = above_least["ram"]; !extra.empty())
    options.ram_bytes = plan().least_ram_bytes + extra[0];
  model_.reset(new tierline_model(Model::Open(path, options, std::move(seams)).value()));
}

Host::Host(int threads, tierline_run run, const char* ram) {
  api::Options options;
  EXPECT_EQ(api::MakeOptions({{"ram", ram}}, options), nullptr);
  EXPECT_EQ(tierline_options_set_executor(options.get(), threads, run, nullptr), nullptr);
  EXPECT_EQ(api::Make(model_, tierline_open, TinyModelPath().c_str(), options.get()), nullptr);
}

int64_t Host::LeastRam() const {
  const std::string refusal(SetRam(0).message());
  return std::stoll(refusal.substr(refusal.find("can is ") + 7)) * kMiB;
}

absl::StatusOr<std::vector<float>> Host::Matmul(const std::vector<std::string>& names,
                                                std::span<const float> x) const {
  const int64_t cols = Info(names[0]).cols;
  const int64_t tokens = std::ssize(x) / cols;
  std::vector<float> y;
  for (const std::string& name : names) y.resize(y.size() + tokens * Info(name).rows);
  std::vector<tierline_product> products;
  products.reserve(names.size());
  float* next = y.data();
  for (const std::string& name : names)
    products.push_back(
        {Id(name), Info(name).rows, std::exchange(next, next + tokens * Info(name).rows)});
  TIERLINE_TRY(CallMatmul(products, x, cols, y));
  return y;
}

absl::StatusOr<std::vector<float>> Host::Experts(int layer, std::span<const float> x,
                                                 const std::vector<int32_t>& experts,
                                                 const std::vector<float>& weights) const {
  const int64_t tokens = std::ssize(x) / Tiny::kWidth;
  const auto top_k = static_cast<int32_t>(std::ssize(experts) / tokens);
  std::vector<float> y(x.size() * (weights.empty() ? top_k : 1));
  TIERLINE_TRY(CallExperts(layer, x, experts, weights, y));
  return y;
}

absl::StatusOr<std::vector<float>> Host::Rows(const std::string& name,
                                              const std::vector<int64_t>& rows) const {
  std::vector<float> y(rows.size() * Info(name).cols);
  TIERLINE_TRY(CallRows(Id(name), rows, y));
  return y;
}

absl::Status Host::CallMatmul(std::vector<tierline_product> products, std::span<const float> x,
                              int64_t cols, std::span<float> /*y*/) const {
  return ToStatus(tierline_matmul(model(), products.data(), static_cast<int32_t>(products.size()),
                                  x.data(), std::ssize(x) / cols, cols));
}

absl::Status Host::CallExperts(int layer, std::span<const float> x,
                               std::span<const int32_t> experts, std::span<const float> weights,
                               std::span<float> y) const {
  const int64_t tokens = std::ssize(x) / Tiny::kWidth;
  return ToStatus(tierline_experts(model(), layer, x.data(), tokens, Tiny::kWidth, experts.data(),
                                   weights.empty() ? nullptr : weights.data(),
                                   static_cast<int32_t>(std::ssize(experts) / tokens), y.data()));
}

absl::Status Host::CallRows(int32_t weight, std::span<const int64_t> rows,
                            std::span<float> y) const {
  return ToStatus(tierline_rows(model(), weight, rows.data(), std::ssize(rows), y.data()));
}

absl::StatusOr<api::Lease> Host::Lease(int layer, const std::vector<int32_t>& experts,
                                       int timeout_ms) const {
  api::Lease lease;
  TIERLINE_TRY(ToStatus(api::Make(lease, tierline_lease_experts, model(), layer, experts.data(),
                                  std::ssize(experts), timeout_ms)
                            .release()));
  return lease;
}

absl::StatusOr<std::vector<float>> Host::RandomCall(uint64_t seed) const {
  Random random(seed);
  const int64_t tokens = random.Below(6) == 0 ? 1 + random.Below(70) : 1;
  const auto x = RandomFloats(tokens * Tiny::kWidth, random);
  const auto layer = static_cast<int>(random.Below(Tiny::kLayers));
  std::vector<int32_t> experts(tokens * Tiny::kTopK);
  for (int32_t& expert : experts) expert = static_cast<int32_t>(random.Below(Tiny::kExperts));
  const std::string table = random.Below(2) == 0 ? "ple_ngram_embd" : "token_embd";
  std::vector<int64_t> rows(tokens * 16);
  for (int64_t& row : rows) row = random.Below(Info(table).rows);
  if (random.Below(2) == 0) {
    TIERLINE_TRY(
        ToStatus(tierline_prefetch_experts(model(), layer, experts.data(), std::ssize(experts))));
    TIERLINE_TRY(
        ToStatus(tierline_prefetch_rows(model(), Id(table), rows.data(), std::ssize(rows))));
  }
  switch (random.Below(8)) {
    case 0:
      return Matmul({"blk.0.attn_qkv", "blk.0.attn_gate", "blk.0.ssm_alpha", "blk.0.ffn_gate_inp"},
                    x);
    case 1:
      return Matmul({"blk.0.hc_attn_down", "blk.1.attn_q", "blk.1.attn_k", "output"}, x);
    case 2:
      return Rows(table, rows);
    case 3:
      return Experts(layer, x, experts);
    case 4: {
      experts.resize(Tiny::kTopK);
      TIERLINE_ASSIGN(const api::Lease lease, Lease(layer, experts, 60'000));
      TIERLINE_ASSIGN(const auto views, AllViews(lease.get()));
      std::vector<float> sums(Tiny::kExperts);
      for (const tierline_view& view : views) {
        const auto* bytes = static_cast<const uint8_t*>(view.data[0]);
        sums[view.expert] +=
            static_cast<float>(std::accumulate(bytes, bytes + view.bytes[0], 0) % 65536);
      }
      return sums;
    }
    default:
      return Experts(layer, x, experts, RandomFloats(std::ssize(experts), random));
  }
}

absl::StatusOr<std::vector<tierline_view>> AllViews(tierline_lease* lease) {
  std::vector<tierline_view> views;
  for (const tierline_view* view = nullptr;; views.push_back(*view)) {
    TIERLINE_TRY(ToStatus(tierline_lease_next(lease, &view)));
    if (view == nullptr) return views;
  }
}

}  // namespace tierline
