#include "tools/command/replay_port.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "io/sizes.h"
#include "io/stopwatch.h"
#include "runtime/scratch.h"
#include "tools/command/api_status.h"

namespace tierline {
namespace {

// A graph cannot stop to have its outputs read, so all of a token's are kept.
int64_t TokenOutputFloats(bool with_kv) { return with_kv ? 40 << 20 : 8 << 20; }

int64_t IdBytes(int64_t pass_tokens) { return kMiB + pass_tokens * kKiB; }

int64_t TotalRows(std::span<const tierline_product> products) {
  int64_t rows = 0;
  for (const tierline_product& product : products) rows += product.rows;
  return rows;
}

void SpreadOutputs(std::span<tierline_product> products, int64_t tokens, float* y) {
  for (tierline_product& product : products)
    product.y = std::exchange(y, y + tokens * product.rows);
}

class CpuPort final : public Port {
 public:
  CpuPort(tierline_model* model, std::vector<float> inputs)
      : model_(model), inputs_(std::move(inputs)), outputs_(inputs_.size() - kInputOffsets) {}

  absl::Status Pass(int64_t /*tokens*/, absl::FunctionRef<absl::Status()> calls) override {
    return calls();
  }

  absl::Status Matmul(std::span<tierline_product> products, int64_t input_offset, int64_t tokens,
                      int64_t cols) override {
    SpreadOutputs(products, tokens, outputs_.data());
    return Digest(tierline_matmul(model_, products.data(), static_cast<int32_t>(products.size()),
                                  &inputs_[input_offset], tokens, cols),
                  tokens * TotalRows(products));
  }

  absl::Status Experts(int32_t layer, int64_t input_offset, int64_t tokens, int64_t width,
                       std::span<const int32_t> experts, std::span<const float> weights) override {
    const auto top_k = static_cast<int32_t>(std::ssize(experts) / tokens);
    return Digest(tierline_experts(model_, layer, &inputs_[input_offset], tokens, width,
                                   experts.data(), weights.data(), top_k, outputs_.data()),
                  tokens * width);
  }

  absl::Status Rows(int32_t weight, std::span<const int64_t> rows, int64_t cols) override {
    return Digest(tierline_rows(model_, weight, rows.data(), std::ssize(rows), outputs_.data()),
                  std::ssize(rows) * cols);
  }

  absl::Status Append(tierline_sequence* sequence, int32_t lane, int64_t input_offset,
                      int64_t rows) override {
    return ToStatus(tierline_kv_append(sequence, lane, &inputs_[input_offset], rows));
  }

  absl::Status Gather(tierline_sequence* sequence, int32_t lane, std::span<const int64_t> blocks,
                      int64_t block_floats) override {
    return Digest(
        tierline_kv_gather(sequence, lane, blocks.data(), std::ssize(blocks), outputs_.data()),
        std::ssize(blocks) * block_floats);
  }

 private:
  absl::Status Digest(tierline_error* error, int64_t floats) {
    digest = XXH3_64bits_withSeed(outputs_.data(), 4 * floats, digest);
    return ToStatus(error);
  }

  tierline_model* model_;
  std::vector<float> inputs_;
  std::vector<float> outputs_;
};

class GpuPort final : public Port {
 public:
  GpuPort(tierline_model* model, Gpu& gpu, Stream stream, Arena vram, std::span<const float> inputs,
          int64_t pass_tokens, bool with_kv)
      : model_(model),
        gpu_(gpu),
        stream_(stream),
        vram_(std::move(vram)),
        output_floats_(TokenOutputFloats(with_kv) + CallFloats(pass_tokens)),
        id_bytes_(IdBytes(pass_tokens)),
        fetched_(CallFloats(pass_tokens)) {
    Scratch room(vram_);
    inputs_ = room.Take<float>(std::ssize(inputs));
    outputs_ = room.Take<float>(output_floats_);
    ids_ = room.Take<uint8_t>(id_bytes_);
    gpu_.Copy(stream_, inputs_, inputs.data(), 4 * std::ssize(inputs));
  }
  GpuPort(const GpuPort&) = delete;
  GpuPort& operator=(const GpuPort&) = delete;
  ~GpuPort() override { gpu_.Finish(stream_).IgnoreError(); }

  absl::Status Pass(int64_t tokens, absl::FunctionRef<absl::Status()> calls) override {
    in_graph_ = tokens == 1;
    if (in_graph_ && token_ == nullptr) {
      TIERLINE_ASSIGN(token_, gpu_.Capture(stream_, calls));
    } else {
      TIERLINE_TRY(calls());
    }
    if (in_graph_) {
      gpu_.Copy(stream_, ids_, staged_.data(), std::ssize(staged_));
      gpu_.Replay(stream_, token_);
    }
    return Digest();
  }

  absl::Status Matmul(std::span<tierline_product> products, int64_t input_offset, int64_t tokens,
                      int64_t cols) override {
    TIERLINE_ASSIGN(float* y, Reserve(tokens * TotalRows(products), 0));
    SpreadOutputs(products, tokens, y);
    return Submit([&] {
      return tierline_submit_matmul(model_, products.data(), static_cast<int32_t>(products.size()),
                                    inputs_ + input_offset, tokens, cols, stream_);
    });
  }

  absl::Status Experts(int32_t layer, int64_t input_offset, int64_t tokens, int64_t width,
                       std::span<const int32_t> experts, std::span<const float> weights) override {
    TIERLINE_ASSIGN(float* y, Reserve(tokens * width, 8 * std::ssize(experts)));
    const int32_t* ids = Stage(experts);
    const float* factors = Stage(weights);
    return Submit([&] {
      return tierline_submit_experts(model_, layer, inputs_ + input_offset, tokens, width, ids,
                                     factors, static_cast<int32_t>(std::ssize(experts) / tokens), y,
                                     stream_);
    });
  }

  absl::Status Rows(int32_t weight, std::span<const int64_t> rows, int64_t cols) override {
    TIERLINE_ASSIGN(float* y, Reserve(std::ssize(rows) * cols, 8 * std::ssize(rows)));
    const int64_t* ids = Stage(rows);
    return Submit(
        [&] { return tierline_submit_rows(model_, weight, ids, std::ssize(rows), y, stream_); });
  }

  absl::Status Append(tierline_sequence* sequence, int32_t lane, int64_t input_offset,
                      int64_t rows) override {
    return Submit([&] {
      return tierline_submit_kv_append(sequence, lane, inputs_ + input_offset, rows, stream_);
    });
  }

  absl::Status Gather(tierline_sequence* sequence, int32_t lane, std::span<const int64_t> blocks,
                      int64_t block_floats) override {
    TIERLINE_ASSIGN(float* y, Reserve(std::ssize(blocks) * block_floats, 8 * std::ssize(blocks)));
    const int64_t* ids = Stage(blocks);
    return Submit([&] {
      return tierline_submit_kv_gather(sequence, lane, ids, std::ssize(blocks), y, stream_);
    });
  }

 private:
  absl::StatusOr<float*> Reserve(int64_t floats, int64_t id_bytes) {
    const auto fits = [&] {
      return used_floats_ + floats <= output_floats_ && std::ssize(staged_) + id_bytes <= id_bytes_;
    };
    if (!fits() && !in_graph_) TIERLINE_TRY(Digest());
    if (!fits())
      return Unsupported("a token of this model has too many outputs to replay on a GPU");
    calls_.emplace_back(outputs_ + used_floats_, floats);
    used_floats_ += RoundUp(floats, 4);
    return calls_.back().data();
  }

  template <class T>
  const T* Stage(std::span<const T> values) {
    const size_t offset = staged_.size();
    staged_.resize(offset + values.size_bytes());
    std::memcpy(&staged_[offset], values.data(), values.size_bytes());
    if (!in_graph_) gpu_.Copy(stream_, ids_ + offset, values.data(), values.size_bytes());
    return reinterpret_cast<const T*>(ids_ + offset);
  }

  // Each call is joined at once, as a host's next step would need its result.
  absl::Status Submit(absl::FunctionRef<tierline_error*()> submit) {
    if (in_graph_ && token_ != nullptr) return absl::OkStatus();
    TIERLINE_TRY(ToStatus(submit()));
    return ToStatus(tierline_join(model_, stream_));
  }

  absl::Status Digest() {
    TIERLINE_TRY(gpu_.Finish(stream_));
    TIERLINE_TRY(ToStatus(tierline_check(model_)));
    const Stopwatch watch;
    for (const std::span<float> outputs : std::exchange(calls_, {})) {
      gpu_.Copy(stream_, fetched_.data(), outputs.data(), 4 * std::ssize(outputs));
      TIERLINE_TRY(gpu_.Finish(stream_));
      digest = XXH3_64bits_withSeed(fetched_.data(), outputs.size_bytes(), digest);
    }
    untimed_seconds += watch.seconds();
    used_floats_ = 0;
    staged_.clear();
    return absl::OkStatus();
  }

  tierline_model* model_;
  Gpu& gpu_;
  Stream stream_;
  Arena vram_;
  int64_t output_floats_;
  int64_t id_bytes_;
  float* inputs_;
  float* outputs_;
  uint8_t* ids_;
  Graph token_;
  bool in_graph_ = false;
  int64_t used_floats_ = 0;
  std::vector<std::span<float>> calls_;  // Their outputs, which are yet to be digested.
  std::vector<uint8_t> staged_;
  std::vector<float> fetched_;
};

}  // namespace

int64_t Port::RamBytes(int64_t pass_tokens) {
  return 8 * CallFloats(pass_tokens) + IdBytes(pass_tokens);
}

int64_t Port::VramBytes(int64_t pass_tokens, bool with_kv) {
  return RoundUp(RamBytes(pass_tokens) + 4 * (TokenOutputFloats(with_kv) + kInputOffsets) + kKiB,
                 2 * kMiB);
}

std::unique_ptr<Port> MakeCpuPort(tierline_model* model, std::vector<float> inputs) {
  return std::make_unique<CpuPort>(model, std::move(inputs));
}

absl::StatusOr<std::unique_ptr<Port>> MakeGpuPort(tierline_model* model, Gpu& gpu,
                                                  std::span<const float> inputs,
                                                  int64_t pass_tokens, bool with_kv) {
  TIERLINE_ASSIGN(Stream stream, gpu.MakeStream());
  TIERLINE_ASSIGN(Arena vram, gpu.Allocate(Port::VramBytes(pass_tokens, with_kv)));
  return std::make_unique<GpuPort>(model, gpu, stream, std::move(vram), inputs, pass_tokens,
                                   with_kv);
}

}  // namespace tierline
