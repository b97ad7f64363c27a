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

// A `ram` setting of "least" or "least+N" (in MiB) counts from the smallest budget that works.
class Host {
 public:
  explicit Host(std::initializer_list<api::Settings::value_type> settings,
                const std::filesystem::path& path = TinyModelPath(), Seams seams = {});
  Host(int threads, tierline_run run, const char* ram);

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

 private:
  api::Model model_;
};

absl::StatusOr<std::vector<tierline_view>> AllViews(tierline_lease* lease);

}  // namespace tierline
