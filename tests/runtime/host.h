// A small host over the C API, for tests.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/model.h"
#include "tests/support/checks.h"
#include "tests/support/tiny_model.h"
#include "tests/support/unruly_reader.h"
#include "tierline/tierline.hpp"

namespace tierline {

// The status's code is the tierline_code.
absl::Status ToStatus(tierline_error* error);

// A budget of "least" or "least+N" (in MiB) counts from the smallest that works. Commas part those
// of several GPUs.
class Host {
 public:
  explicit Host(const api::Settings& settings, const std::filesystem::path& path = TinyModelPath(),
                Seams seams = {}, std::optional<HostThreads> lent = {});
  Host(std::initializer_list<api::Settings::value_type> settings) : Host(api::Settings(settings)) {}
  Host(int threads, tierline_run run, const char* ram);
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  tierline_model* model() const { return model_.get(); }
  void Close() { model_.reset(); }
  int32_t Id(const std::string& name) const {
    return tierline_find_weight(model(), (name + ".weight").c_str());
  }
  const tierline_weight_info& Info(const std::string& name) const {
    return *tierline_describe_weight(model(), Id(name));
  }
  int64_t Count(tierline_class kind, tierline_counter counter) const {
    return tierline_count(model(), kind, counter);
  }

  absl::Status SetRam(int64_t bytes, int timeout_ms = 0) const {
    return ToStatus(tierline_set_ram_budget(model(), bytes, timeout_ms));
  }
  // The smallest that SetRam takes, as its refusal names it.
  int64_t LeastRam() const;

  // The outputs, one matrix after another.
  absl::StatusOr<std::vector<float>> Matmul(const std::vector<std::string>& names,
                                            std::span<const float> x) const;
  // Without `weights`, one output per slot.
  absl::StatusOr<std::vector<float>> Experts(int layer, std::span<const float> x,
                                             const std::vector<int32_t>& experts,
                                             const std::vector<float>& weights = {}) const;
  absl::StatusOr<std::vector<float>> Rows(const std::string& name,
                                          const std::vector<int64_t>& rows) const;
  absl::StatusOr<api::Lease> Lease(int layer, const std::vector<int32_t>& experts,
                                   int timeout_ms = 0) const;

  // One seeded call of a random kind on the tiny model, after random hints.
  absl::StatusOr<std::vector<float>> RandomCall(uint64_t seed) const;

 protected:
  // The blocking calls, unless a subclass has another way.
  virtual absl::Status CallMatmul(std::vector<tierline_product> products, std::span<const float> x,
                                  int64_t cols, std::span<float> y) const;
  virtual absl::Status CallExperts(int layer, std::span<const float> x,
                                   std::span<const int32_t> experts, std::span<const float> weights,
                                   std::span<float> y) const;
  virtual absl::Status CallRows(int32_t weight, std::span<const int64_t> rows,
                                std::span<float> y) const;

 private:
  api::Model model_;
};

absl::StatusOr<std::vector<tierline_view>> AllViews(tierline_lease* lease);

}  // namespace tierline
