#include "tools/command/replayer.h"

#include <algorithm>

#include "tools/command/api_status.h"

namespace tierline {
namespace {

constexpr size_t kContextTokens = 7;

}  // namespace

Replayer::Replayer(tierline_model* model, const Script& script, Workload workload,
                   int64_t pass_tokens, uint64_t seed)
    : model_(model),
      script_(script),
      workload_(std::move(workload)),
      random_(~seed),
      call_floats_(Port::CallFloats(pass_tokens)) {}

absl::StatusOr<Replayer> Replayer::Make(tierline_model* model, Gpu* gpu, const Script& script,
                                        Workload workload, KvWorkload* kv, int64_t pass_tokens,
                                        uint64_t seed) {
  Replayer replayer(model, script, std::move(workload), pass_tokens, seed);
  replayer.kv_ = kv;
  std::vector<float> inputs(replayer.call_floats_ + kInputOffsets);
  for (float& value : inputs) value = replayer.random_.Bell();
  if (gpu == nullptr) {
    replayer.port_ = MakeCpuPort(model, std::move(inputs));
  } else {
    TIERLINE_ASSIGN(replayer.port_, MakeGpuPort(model, *gpu, inputs, pass_tokens, kv != nullptr));
  }
  return replayer;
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
  TIERLINE_TRY(port_->Pass(tokens, [&] { return RunSteps(tokens, ids, table_rows); }));
  position_ += tokens;
  if (recent_tokens_.size() > kContextTokens)
    recent_tokens_.erase(recent_tokens_.begin(), recent_tokens_.end() - kContextTokens);
  return absl::OkStatus();
}

absl::Status Replayer::RunSteps(int64_t tokens, const std::vector<int64_t>& ids,
                                const std::vector<int64_t>& table_rows) {
  int expert_layer = 0;
  int lane = 0;
  for (const Step& step : script_.steps) {
    using Kind = Step::Kind;
    if (step.kind == Kind::kEmbedding || step.kind == Kind::kTable) {
      TIERLINE_TRY(RunRows(step.weights[0], step.kind == Kind::kTable ? table_rows : ids));
    } else if (step.kind == Kind::kAttention) {
      if (kv_ != nullptr) TIERLINE_TRY(RunAttention(lane++, tokens));
    } else if (step.kind == Kind::kExperts) {
      TIERLINE_TRY(RunExperts(step, expert_layer++, tokens));
    } else {
      // A prompt needs the logits of its last token only.
      TIERLINE_TRY(RunMatmul(step, step.kind == Kind::kHead ? 1 : tokens));
    }
  }
  return absl::OkStatus();
}

absl::Status Replayer::InPieces(int64_t tokens, int64_t floats_each,
                                absl::FunctionRef<absl::Status(int64_t, int64_t)> run) const {
  const int64_t most = call_floats_ / floats_each;
  if (most == 0)
    return Unsupported("a matrix with a side of %d is too large to replay", floats_each);
  for (int64_t first = 0; first < tokens; first += most)
    TIERLINE_TRY(run(first, std::min(most, tokens - first)));
  return absl::OkStatus();
}

absl::Status Replayer::RunRows(int32_t weight, const std::vector<int64_t>& rows) {
  const int64_t cols = tierline_describe_weight(model_, weight)->cols;
  return InPieces(std::ssize(rows), cols, [&](int64_t first, int64_t count) {
    return port_->Rows(weight, std::span(rows).subspan(first, count), cols);
  });
}

absl::Status Replayer::RunMatmul(const Step& step, int64_t tokens) {
  const int64_t cols = tierline_describe_weight(model_, step.weights[0])->cols;
  std::vector<tierline_product> products;
  int64_t outputs = 0;
  for (const int32_t weight : step.weights) {
    products.push_back({weight, tierline_describe_weight(model_, weight)->rows, nullptr});
    outputs += products.back().rows;
  }
  return InPieces(tokens, std::max(cols, outputs), [&](int64_t /*first*/, int64_t count) {
    return port_->Matmul(products, random_.Below(kInputOffsets), count, cols);
  });
}

// A prompt's pass gathers once, which is far less than its attention would.
absl::Status Replayer::RunAttention(int lane, int64_t tokens) {
  const int64_t row_floats = kv_->row_bytes(lane) / 4;
  TIERLINE_TRY(InPieces(tokens, row_floats, [&](int64_t /*first*/, int64_t count) {
    return port_->Append(kv_->sequence(), lane, random_.Below(kInputOffsets) / 4 * 4, count);
  }));
  const std::span<const int64_t> blocks = kv_->NextBlocks(lane);
  const int64_t block_floats = KvWorkload::kBlockRows * row_floats;
  return InPieces(std::ssize(blocks), block_floats, [&](int64_t first, int64_t count) {
    return port_->Gather(kv_->sequence(), lane, blocks.subspan(first, count), block_floats);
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
  return InPieces(tokens, width, [&](int64_t first, int64_t count) {
    return port_->Experts(step.layer, random_.Below(kInputOffsets), count, width,
                          std::span(experts).subspan(first * top_k, count * top_k),
                          std::span(weights).subspan(first * top_k, count * top_k));
  });
}

}  // namespace tierline
