#include <algorithm>

#include "runtime/gpu/gpu_tier.h"
#include "runtime/operations.h"
#include "runtime/product_list.h"
#include "runtime/unit_stream.h"

namespace tierline {
namespace {

// One matrix of the call.
struct Target {
  tierline_product request;
  Product resident;
  int64_t resident_rows;
  size_t input;  // The first target that takes the same prepared input.

  bool cropped() const { return request.rows < resident.shape().rows; }
};

class MatmulCall {
 public:
  MatmulCall(Model& model, std::span<const tierline_product> products, int64_t cols)
      : model_(model), store_(*model.store), cols_(cols) {
    for (const tierline_product& request : products) {
      const Product product(store_.Resident(request.weight, 0), model.plan.request.arithmetic);
      const int64_t resident_rows = model.plan.weights[request.weight].resident_rows;
      const auto* twin = std::ranges::find_if(
          targets_, [&](const Target& t) { return t.resident.SharesInputWith(product); });
      const size_t input = twin - targets_.begin();
      if (input == targets_.size()) {
        sources_.push_back(input);
        token_bytes_ += product.input_bytes();
      }
      const Target& target = targets_.emplace_back(Target{request, product, resident_rows, input});
      token_bytes_ +=
          2 * int64_t{sizeof(void*)} + (target.cropped() ? 4 * product.shape().rows : 0);
      AppendBands(model.manifest.weights[request.weight], request.weight, resident_rows, bands_);
      band_targets_.resize(bands_.size(), targets_.size() - 1);
    }
  }

  int64_t TokensThatFit() const {
    return std::min(
        (model_.scratch.size() - Scratch::Slack(2 + 2 * std::ssize(targets_))) / token_bytes_,
        kMaxChunkItems);
  }

  absl::Status Run(const float* x, int64_t first_token, int tokens) {
    UnitStream stream(store_.stream_cache(), store_.stream_cache(), bands_);
    LayOut(first_token, tokens);
    ProductList resident;
    for (size_t i = 0; i < targets_.size(); ++i)
      resident.Add(targets_[i].resident, WorkOf(i, 0, targets_[i].resident_rows));

    const auto prepare = EachItem([&](int64_t item, float* scratch) {
      const size_t source = sources_[item / tokens];
      const int64_t token = item % tokens;
      targets_[source].resident.Prepare(x + (first_token + token) * cols_, cols_,
                                        inputs_[source * tokens + token], scratch);
    });
    const auto finish = EachItem([&](int64_t item, float* /*scratch*/) {
      const Target& target = targets_[item / tokens];
      target.resident.Finish(outputs_[item]);
      const int64_t rows = target.request.rows;
      if (target.cropped())
        std::copy_n(outputs_[item], rows, target.request.y + (first_token + item % tokens) * rows);
    });
    const bool any_finish =
        std::ranges::any_of(targets_, [](const Target& t) { return t.resident.needs_finish(); });
    const int64_t finishes = any_finish ? std::ssize(targets_) * tokens : 0;
    // Rotating and quantising a token cost about as much as this many multiplications.
    const int64_t per_token = 16 * cols_;
    model_.team->Run(resident.multiplications() + per_token * tokens,
                     {{std::ssize(sources_) * tokens, prepare},
                      {resident.items(), resident},
                      {bands_.empty() ? finishes : 0, finish}});
    if (bands_.empty()) return absl::OkStatus();
    TIERLINE_TRY(MultiplyStreamed(stream));
    model_.team->Run(per_token * tokens, {{finishes, finish}});
    return absl::OkStatus();
  }

 private:
  void LayOut(int64_t first_token, int tokens) {
    tokens_ = tokens;
    Scratch scratch(model_.scratch);
    inputs_ = scratch.Take<uint8_t*>(std::ssize(targets_) * tokens);
    outputs_ = scratch.Take<float*>(std::ssize(targets_) * tokens);
    for (size_t i = 0; i < targets_.size(); ++i) {
      const Target& target = targets_[i];
      const int64_t rows = target.resident.shape().rows;
      const int64_t input_bytes = target.resident.input_bytes();
      uint8_t* input = target.input == i ? scratch.Take<uint8_t>(tokens * input_bytes)
                                         : inputs_[target.input * tokens];
      float* output = target.cropped() ? scratch.Take<float>(tokens * rows)
                                       : target.request.y + first_token * rows;
      for (int token = 0; token < tokens; ++token) {
        inputs_[i * tokens + token] = input + token * input_bytes;
        outputs_[i * tokens + token] = output + token * rows;
      }
    }
  }

  Work WorkOf(size_t target, int64_t begin, int64_t end) const {
    return {begin, end, tokens_, inputs_ + target * tokens_, outputs_ + target * tokens_};
  }

  absl::Status MultiplyStreamed(UnitStream& stream) {
    constexpr size_t kBandsAtOnce = 4;
    while (true) {
      TIERLINE_ASSIGN(const auto batch, stream.Next(kBandsAtOnce));
      if (batch.empty()) return absl::OkStatus();
      absl::InlinedVector<Product, kBandsAtOnce> products;
      ProductList list;
      for (ReadyUnit ready : batch) {
        const UnitKey& band = bands_[ready.index];
        products.emplace_back(store_.InUnit(band.weight, 0, band.begin, ready.pieces),
                              model_.plan.request.arithmetic);
        list.Add(products.back(), WorkOf(band_targets_[ready.index], band.begin, band.end));
      }
      model_.team->Run(list.multiplications(), {{list.items(), list}});
    }
  }

  Model& model_;
  WeightStore& store_;
  int64_t cols_;
  absl::InlinedVector<Target, 8> targets_;
  absl::InlinedVector<size_t, 8> sources_;  // The targets that prepare an input.
  std::vector<UnitKey> bands_;              // What must come from the drive.
  std::vector<size_t> band_targets_;
  int64_t token_bytes_ = 0;  // Of scratch.

  // Of the current chunk; both arrays go by target, then by token.
  int tokens_ = 0;
  uint8_t** inputs_ = nullptr;
  float** outputs_ = nullptr;
};

// NOLINTNEXTLINE(misc-no-recursion): halves the list.
absl::Status RunInChunks(Model& model, std::span<const tierline_product> products, const float* x,
                         int64_t tokens, int64_t cols) {
  MatmulCall call(model, products, cols);
  const int64_t most = call.TokensThatFit();
  if (most < 1 && products.size() == 1)
    return OverBudget("the scratch memory cannot hold one token");
  if (most < 1) {
    TIERLINE_TRY(RunInChunks(model, products.first(products.size() / 2), x, tokens, cols));
    return RunInChunks(model, products.subspan(products.size() / 2), x, tokens, cols);
  }
  for (int64_t first = 0; first < tokens; first += most) {
    TIERLINE_TRY(call.Run(x, first, static_cast<int>(std::min(most, tokens - first))));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Matmul(Model& model, std::span<const tierline_product> products, const float* x,
                    int64_t tokens, int64_t cols, std::optional<Stream> stream) {
  if (stream) TIERLINE_TRY(model.CheckHasGpu());
  for (size_t i = 0; i < products.size(); ++i) {
    const tierline_product& product = products[i];
    TIERLINE_ASSIGN(const Weight* weight, model.SingleMatrix(product.weight));
    TIERLINE_TRY(CheckComputable(*weight));
    const auto fits = [&](int64_t given, int64_t stored) {
      return given == stored || (weight->codec->may_be_padded && given > 0 && given < stored);
    };
    if (!fits(product.rows, weight->rows) || !fits(cols, weight->cols)) {
      return BadArgument("'%s' has %d outputs and %d inputs, not %d and %d",
                         Printable(weight->name), weight->rows, weight->cols, product.rows, cols);
    }
    if (product.y == nullptr && tokens > 0)
      return BadArgument("the output for '%s' is null", Printable(weight->name));
    if (std::ranges::count(products.first(i), product.weight, &tierline_product::weight) > 0) {
      return BadArgument("'%s' is named twice in one call", Printable(weight->name));
    }
  }
  if (tokens == 0) return absl::OkStatus();
  return model.gpus != nullptr ? model.gpus->Matmul(products, x, tokens, cols, stream)
                               : CpuMatmul(model, products, x, tokens, cols);
}

absl::Status CpuMatmul(Model& model, std::span<const tierline_product> products, const float* x,
                       int64_t tokens, int64_t cols) {
  if (products.empty()) return absl::OkStatus();
  const absl::MutexLock turn(&model.turn);
  const Timeline::Span span(model.timeline(), "CPU", "matmul",
                            model.manifest.weights[products[0].weight].place.layer);
  model.store->queue().Poll();
  return RunInChunks(model, products, x, tokens, cols);
}

}  // namespace tierline
