#include "tools/llama/stock_experts.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "tools/llama/arrivals.h"

namespace tierline::llama {
namespace {

// A pair is a token and one of its choices, numbered as the rows of a product's result are.
class InRam final : public StockExperts {
 public:
  InRam(tierline_model* model, Processor& cpu, int32_t layer, const ggml_tensor* ids,
        SameBits& same_bits)
      : cpu_(cpu),
        same_bits_(same_bits),
        chosen_(cpu.ReadIds(ids)),
        arrivals_(model, layer, chosen_),
        pairs_(chosen_.size()),
        zeros_(chosen_.size()) {
    std::iota(pairs_.begin(), pairs_.end(), 0);
    std::ranges::stable_sort(pairs_, {}, [&](int32_t pair) { return chosen_[pair]; });
    for (const int32_t pair : pairs_) {
      tokens_.push_back(static_cast<int32_t>(pair / ids->ne[0]));
      most_pairs_ = std::max(most_pairs_, PairsOf(chosen_[pair]).size());
    }
  }

  void Multiply(std::span<const ExpertProduct> products) override {
    const ggml_tensor* input = products[0].node->src[1];
    // An expert's inputs are gathered here, and its results follow them.
    int64_t rows = 0;
    for (const ExpertProduct& product : products) rows = std::max(rows, product.node->ne[0]);
    gathered_ = cpu_.Room(Spare::kOutput, most_pairs_ * (input->ne[0] + 2 * rows) * sizeof(float));
    x_ = ggml_is_contiguous(input) ? Place::Of(input) : cpu_.Copy(input, Spare::kInput);
    arrivals_.ForAll([&](std::span<const tierline_view* const> views) {
      int32_t last = -1;
      for (const tierline_view* view : views) {
        for (const ExpertProduct& product : products) {
          if (product.weight->id == view->weight)
            Queue(product.node, *view, std::exchange(last, view->expert) == view->expert);
        }
      }
      cpu_.Run();
    });
  }

 private:
  std::span<int32_t> PairsOf(int32_t expert) {
    return std::ranges::equal_range(pairs_, expert, {},
                                    [&](int32_t pair) { return chosen_[pair]; });
  }

  void Queue(const ggml_tensor* node, const tierline_view& view, bool is_gathered) {
    const std::span<int32_t> pairs = PairsOf(view.expert);
    const int64_t count = std::ssize(pairs);
    const ggml_tensor* input = node->src[1];
    const int64_t cols = input->ne[0];
    const int64_t rows = node->ne[0];
    int32_t* inputs = input->ne[1] == 1 ? &tokens_[pairs.data() - pairs_.data()] : pairs.data();
    const auto list = [&](int32_t* numbers) {
      return cpu_.Tensor({numbers}, GGML_TYPE_I32, {count, 1, 1, 1});
    };
    const auto all_rows = [&](Place place, const ggml_tensor* of) {
      return cpu_.Tensor(place, GGML_TYPE_F32, {of->ne[0], ggml_nrows(of), 1, 1});
    };
    const bool in_place = count == 1;
    if (!in_place && !is_gathered)
      cpu_.Queue(ggml_get_rows(cpu_.context(), all_rows(x_, input), list(inputs)), gathered_);
    const Place x = in_place ? x_ + *inputs * cols * sizeof(float) : gathered_;
    const Place y = in_place ? Place::Of(node) + pairs[0] * node->nb[1]
                             : gathered_ + count * cols * sizeof(float);
    const auto multiply = [&](bool by_id, Place out) {
      ggml_tensor* matrix =
          cpu_.Tensor({const_cast<void*>(view.data[0])}, node->src[0]->type, {cols, rows, 1, 1});
      ggml_tensor* product =
          by_id ? ggml_mul_mat_id(cpu_.context(), matrix,
                                  cpu_.Tensor(x, GGML_TYPE_F32, {cols, 1, count, 1}),
                                  cpu_.Tensor({zeros_.data()}, GGML_TYPE_I32, {1, count, 1, 1}))
                : ggml_mul_mat(cpu_.context(), matrix,
                               cpu_.Tensor(x, GGML_TYPE_F32, {cols, count, 1, 1}));
      std::ranges::copy(node->op_params, product->op_params);
      cpu_.Queue(product, out);
    };
    const auto [same, is_new] =
        same_bits_.try_emplace({node->src[0]->type, rows, cols, count}, false);
    multiply(!same->second, y);
    if (is_new && !in_place) {
      const size_t bytes = count * rows * sizeof(float);
      multiply(false, y + bytes);
      cpu_.Run();
      // Zeros would agree in any order.
      same->second = std::memcmp(y.data, (y + bytes).data, bytes) == 0 &&
                     std::isnormal(*static_cast<float*>(y.data));
    }
    if (in_place) return;
    cpu_.Queue(ggml_set_rows(cpu_.context(), all_rows(Place::Of(node), node),
                             cpu_.Tensor(y, GGML_TYPE_F32, {rows, count, 1, 1}),
                             list(pairs.data())));
  }

  Processor& cpu_;
  SameBits& same_bits_;
  std::vector<int32_t> chosen_;
  Arrivals arrivals_;
  std::vector<int32_t> pairs_;   // Grouped by expert,
  std::vector<int32_t> tokens_;  // with their tokens.
  std::vector<int32_t> zeros_;
  size_t most_pairs_ = 0;
  Place x_{};
  Place gathered_{};
};

}  // namespace

std::unique_ptr<StockExperts> ExpertsInRam(tierline_model* model, Processor& cpu, int32_t layer,
                                           const ggml_tensor* ids, SameBits& same_bits) {
  return std::make_unique<InRam>(model, cpu, layer, ids, same_bits);
}

}  // namespace tierline::llama
