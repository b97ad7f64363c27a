#include "tools/command/replayer.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "io/sizes.h"
#include "tools/command/api_status.h"

namespace tierline {
namespace {

// Inputs are windows into one random vector, at any of this many offsets.
constexpr int64_t kInputOffsets = 4096;
constexpr size_t kContextTokens = 7;

int64_t BufferFloats(int64_t pass_tokens) { return (512 << 10) + pass_tokens * (8 << 10); }

}  // namespace

int64_t Replayer::BytesFor(int64_t pass_tokens) {
  return 8 * BufferFloats(pass_tokens) + pass_tokens * kKiB + kMiB;
}

Replayer::Replayer(tierline_model* model, const Script& script, Workload workload,
                   int64_t pass_tokens, uint64_t seed)
    : model_(model),
      script_(script),
      workload_(std::move(workload)),
      random_(~seed),
      inputs_(BufferFloats(pass_tokens) + kInputOffsets),
      outputs_(BufferFloats(pass_tokens)) {
  for (float& value : inputs_) value = random_.Bell();
}

absl::Status Replayer::Pass(int64_t tokens) {
  const int64_t context = std::ssize(recent_tokens_);
  for (int64_t i = 0; i < tokens; ++i) recent_tokens_.push_back(workload_.TokenAt(position_ + i));
  const std::vector<int64_t> ids(recent_tokens_.begin() + context, recent_tokens_.end());
  std::vector<int64_t> table_rows(tokens * tierline_describe(model_)->rows_per_token);
  if (script_.table >= 0) {
    TIERLINE_TRY(ToStatus(
        tierline_ngram_rows(model_, recent_tokens_.data(), context, tokens, table_rows.data())));
    TIERLINE_TRY(ToStatus(
        tierline_prefetch_rows(model_, script_.table, table_rows.data(), std::ssize(table_rows))));
  }
  int expert_layer = 0;
  for (const Step& step : script_.steps) {
    using Kind = Step::Kind;
    if (step.kind == Kind::kEmbedding || step.kind == Kind::kTable) {
      TIERLINE_TRY(RunRows(step.weights[0], step.kind == Kind::kTable ? table_rows : ids));
    } else if (step.kind == Kind::kExperts) {
      TIERLINE_TRY(RunExperts(step, expert_layer++, tokens));
    } else {
      // A prompt needs the logits of its last token only.
      TIERLINE_TRY(RunMatmul(step, step.kind == Kind::kHead ? 1 : tokens));
    }
  }
  position_ += tokens;
  if (recent_tokens_.size() > kContextTokens)
    recent_tokens_.erase(recent_tokens_.begin(), recent_tokens_.end() - kContextTokens);
  return absl::OkStatus();
}

std::string Replayer::digest() const { return absl::StrFormat("%016x", digest_); }

absl::Status Replayer::InPieces(int64_t tokens, int64_t inputs, int64_t outputs,
                                absl::FunctionRef<tierline_error*(int64_t, int64_t)> run) {
  const int64_t most = std::ssize(outputs_) / std::max(inputs, outputs);
  if (most == 0)
    return Unsupported("a matrix with a side of %d is too large to replay",
                       std::max(inputs, outputs));
  for (int64_t first = 0; first < tokens; first += most) {
    const int64_t count = std::min(most, tokens - first);
    TIERLINE_TRY(ToStatus(run(first, count)));
    digest_ = XXH3_64bits_withSeed(outputs_.data(), count * outputs * sizeof(float), digest_);
  }
  return absl::OkStatus();
}

const float* Replayer::NextInput() { return inputs_.data() + random_.Below(kInputOffsets); }

absl::Status Replayer::RunRows(int32_t weight, const std::vector<int64_t>& rows) {
  return InPieces(std::ssize(rows), 0, tierline_describe_weight(model_, weight)->cols,
                  [&](int64_t first, int64_t count) {
                    return tierline_rows(model_, weight, &rows[first], count, outputs_.data());
                  });
}

absl::Status Replayer::RunMatmul(const Step& step, int64_t tokens) {
  const int64_t cols = tierline_describe_weight(model_, step.weights[0])->cols;
  std::vector<tierline_product> products;
  int64_t outputs = 0;
  for (const int32_t weight : step.weights) {
    outputs += products
                   .emplace_back(tierline_product{
                       weight, tierline_describe_weight(model_, weight)->rows, nullptr})
                   .rows;
  }
  return InPieces(tokens, cols, outputs, [&](int64_t /*first*/, int64_t count) {
    float* y = outputs_.data();
    for (tierline_product& product : products)
      product.y = std::exchange(y, y + count * product.rows);
    return tierline_matmul(model_, products.data(), static_cast<int32_t>(products.size()),
                           NextInput(), count, cols);
  });
}

absl::Status Replayer::RunExperts(const Step& step, int expert_layer, int64_t tokens) {
  const int64_t width = tierline_describe_weight(model_, step.weights[0])->rows;
  const int top_k = workload_.top_k();
  std::vector<int32_t> experts;
  std::vector<float> weights;
  for (int64_t token = 0; token < tokens; ++token) {
    std::ranges::copy(workload_.ExpertsAt(position_ + token, expert_layer),
                      std::back_inserter(experts));
    for (int rank = 0; rank < top_k; ++rank) weights.push_back(1 / static_cast<float>(rank + 3));
  }
  return InPieces(tokens, width, width, [&](int64_t first, int64_t count) {
    return tierline_experts(model_, step.layer, NextInput(), count, width, &experts[first * top_k],
                            &weights[first * top_k], top_k, outputs_.data());
  });
}

}  // namespace tierline
