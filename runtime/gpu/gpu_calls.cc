// Each operation as launches and host steps.
#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/gpu/gpu_tier.h"
#include "runtime/kv/store.h"

namespace tierline {
namespace {

template <class T>
gpu::Move MoveOf(T* to, const T* from, int64_t count) {
  return {reinterpret_cast<uint8_t*>(to), reinterpret_cast<const uint8_t*>(from),
          count * int64_t{sizeof(T)}};
}

absl::Status InChunks(int64_t tokens, int64_t most,
                      absl::FunctionRef<absl::Status(int64_t first, int64_t count)> run) {
  if (tokens == 0) return absl::OkStatus();
  if (most < 1) return OverBudget("the scratch memory cannot hold one token; raise the budgets");
  most = CeilDiv(tokens, CeilDiv(tokens, std::min(most, kMaxChunkItems)));
  for (int64_t first = 0; first < tokens; first += most)
    TIERLINE_TRY(run(first, std::min(most, tokens - first)));
  return absl::OkStatus();
}

}  // namespace

// One chunk's way through the exchange, between the caller's memory and another processor.
class GpuTier::Crossing {
 public:
  Crossing(GpuTier& tier, bool blocking)
      : tier_(tier), blocking_(blocking), room_(tier.mailbox_.exchange) {}

  static int64_t TokensThatFit(const GpuTier& tier, int64_t bytes_each) {
    return (tier.mailbox_.exchange.size() - Scratch::Slack(8)) / bytes_each;
  }

  // Each returns the place in the exchange.
  template <class T>
  T* In(const T* from, int64_t count) {
    T* to = room_.Take<T>(count);
    post_.moves[sent_++] = MoveOf(to, from, count);
    return to;
  }
  float* Out(float* to, int64_t count) {
    float* from = Room(count);
    returns_.push_back(MoveOf(to, from, count));
    return from;
  }
  float* Room(int64_t floats) { return room_.Take<float>(floats); }

  absl::Status Send(Note note) {
    note.blocking = blocking_;
    if (blocking_) {
      TIERLINE_TRY(CopyWhenIdle(std::span(post_.moves).first(sent_)));
      *tier_.mailbox_.note = note;
    } else if (sent_ > 0) {
      std::memcpy(post_.note.data(), &note, sizeof(note));
      post_.note_to = reinterpret_cast<gpu::Post::Note*>(tier_.mailbox_.note);
      tier_.first().launcher.Post(post_);
    }
    return absl::OkStatus();
  }

  absl::Status Return() {
    if (blocking_) return CopyWhenIdle(returns_);
    for (const gpu::Move& move : returns_) tier_.first().launcher.Post({.moves = {move}});
    return absl::OkStatus();
  }

 private:
  absl::Status CopyWhenIdle(std::span<const gpu::Move> moves) {
    TIERLINE_TRY(tier_.first().gpu->Finish(tier_.first().compute.stream));
    for (const gpu::Move& move : moves) std::memcpy(move.to, move.from, move.bytes);
    return absl::OkStatus();
  }

  GpuTier& tier_;
  bool blocking_;
  Scratch room_;
  gpu::Post post_{};
  size_t sent_ = 0;
  absl::InlinedVector<gpu::Move, gpu::kMostOperands> returns_;
};

absl::Status GpuTier::Matmul(std::span<const tierline_product> products, const float* x,
                             int64_t tokens, int64_t cols, std::optional<Stream> stream) {
  absl::InlinedVector<tierline_product, 8> in_vram;
  absl::InlinedVector<tierline_product, 8> elsewhere;
  for (const tierline_product& product : products)
    (model_.plan.vram.resident[product.weight] ? in_vram : elsewhere).push_back(product);
  if (!stream) {
    TIERLINE_TRY(CpuMatmul(model_, elsewhere, x, tokens, cols));
    elsewhere.clear();
    if (in_vram.empty()) return absl::OkStatus();
  }
  // A launch takes the matrices of one codec.
  std::ranges::stable_sort(in_vram, {}, [&](const tierline_product& product) {
    return model_.manifest.weights[product.weight].codec->name;
  });
  return InTurn(stream, [&] {
    if (!in_vram.empty()) TIERLINE_TRY(MultiplyInVram(in_vram, x, tokens, cols, !stream));
    for (const tierline_product& product : elsewhere)
      TIERLINE_TRY(MultiplyOnCpu(product, x, tokens, cols));
    return absl::OkStatus();
  });
}

// NOLINTNEXTLINE(misc-no-recursion): shortens the list.
absl::Status GpuTier::MultiplyInVram(std::span<const tierline_product> products, const float* x,
                                     int64_t tokens, int64_t cols, bool blocking) {
  Card& card = first();
  absl::InlinedVector<GpuTarget, gpu::kMostOperands> targets;
  int64_t floats = cols;
  for (const tierline_product& product : products) {
    targets.push_back({card.Resident(product.weight), product.y, product.rows, !blocking});
    floats += product.rows;
  }
  const int64_t most = std::min(card.launcher.TokensThatFit(targets, card.scratch.size()),
                                blocking ? Crossing::TokensThatFit(*this, 4 * floats) : tokens);
  if (products.size() > gpu::kMostOperands || (most < 1 && products.size() > 1)) {
    const size_t some = std::min<size_t>(products.size() - 1, gpu::kMostOperands);
    TIERLINE_TRY(MultiplyInVram(products.first(some), x, tokens, cols, blocking));
    return MultiplyInVram(products.subspan(some), x, tokens, cols, blocking);
  }
  return InChunks(tokens, most, [&](int64_t first_token, int64_t count) {
    Crossing crossing(*this, blocking);
    const float* input = x + first_token * cols;
    if (blocking) input = crossing.In(input, count * cols);
    for (size_t i = 0; i < targets.size(); ++i) {
      float* y = products[i].y + first_token * products[i].rows;
      targets[i].y = blocking ? crossing.Out(y, count * products[i].rows) : y;
    }
    TIERLINE_TRY(crossing.Send({}));
    const StreamTimeline::Span span(card.compute_timeline, GpuWork::kMatmul);
    card.launcher.Multiply(targets, input, count, cols, tokens > kMostRowKernelTokens,
                           Scratch(card.scratch));
    return crossing.Return();
  });
}

absl::Status GpuTier::MultiplyOnCpu(const tierline_product& product, const float* x, int64_t tokens,
                                    int64_t cols) {
  const int64_t rows = product.rows;
  return InChunks(tokens, Crossing::TokensThatFit(*this, 4 * (cols + rows)),
                  [&](int64_t first_token, int64_t count) {
                    Crossing crossing(*this, false);
                    TIERLINE_TRY(crossing.Send(
                        {.target = product.weight,
                         .tokens = count,
                         .cols = cols,
                         .rows = rows,
                         .x = crossing.In(x + first_token * cols, count * cols),
                         .y = crossing.Out(product.y + first_token * rows, count * rows)}));
                    CallHost(first().compute, HostStep::kMatmul);
                    return crossing.Return();
                  });
}

absl::Status GpuTier::Rows(int weight, const int64_t* rows, int64_t count, int64_t cols, float* y,
                           Stream stream) {
  const bool in_vram =
      model_.manifest.ShardsOf(weight) == nullptr && model_.plan.vram.resident[weight];
  const auto chunk = [&](int64_t first_row, int64_t some) {
    if (in_vram) {
      const StreamTimeline::Span span(first().compute_timeline, GpuWork::kRows);
      first().launcher.Gather(first().Resident(weight), rows + first_row, some,
                              y + first_row * cols, mailbox_.alarms);
      return absl::OkStatus();
    }
    Crossing crossing(*this, false);
    TIERLINE_TRY(crossing.Send({.target = weight,
                                .tokens = some,
                                .rows = cols,
                                .ids = crossing.In(rows + first_row, some),
                                .y = crossing.Out(y + first_row * cols, some * cols)}));
    CallHost(first().compute, HostStep::kRows);
    return crossing.Return();
  };
  return InTurn(stream, [&] {
    return InChunks(count, in_vram ? count : Crossing::TokensThatFit(*this, 8 + 4 * cols), chunk);
  });
}

absl::Status GpuTier::KvAppend(KvRun& run, const uint8_t* rows, int64_t count, int64_t row_bytes,
                               Stream stream) {
  const auto chunk = [&](int64_t first_row, int64_t some) {
    Crossing crossing(*this, false);
    uint8_t* copy = crossing.In(rows + first_row * row_bytes, some * row_bytes);
    TIERLINE_TRY(crossing.Send(
        {.tokens = some, .cols = row_bytes, .x = reinterpret_cast<float*>(copy), .kv = &run}));
    CallHost(first().compute, HostStep::kKvAppend);
    return absl::OkStatus();
  };
  return InTurn(stream,
                [&] { return InChunks(count, Crossing::TokensThatFit(*this, row_bytes), chunk); });
}

absl::Status GpuTier::KvGather(KvRun& run, const int64_t* blocks, int64_t count, uint8_t* rows,
                               Stream stream) {
  Card& card = first();
  const int64_t bytes_each = KvMoves::BytesPerBlock(run.block_bytes);
  const auto chunk = [&](int64_t first_block, int64_t some) {
    Crossing crossing(*this, false);
    const Note note{.tokens = some,
                    .cols = run.block_bytes,
                    .x = crossing.Room(some * bytes_each / 4),
                    .ids = crossing.In(blocks + first_block, some),
                    .y = reinterpret_cast<float*>(rows + first_block * run.block_bytes),
                    .kv = &run};
    TIERLINE_TRY(crossing.Send(note));
    CallHost(card.compute, HostStep::kKvGather);
    const KvMoves moves = KvMoves::In(reinterpret_cast<uint8_t*>(note.x), some, run.block_bytes);
    const StreamTimeline::Span span(card.compute_timeline, GpuWork::kKv);
    for (const UploadList& list : {moves.fills, moves.copies})
      card.Move(card.compute, list.arguments());
    return absl::OkStatus();
  };
  return InTurn(stream, [&] {
    return InChunks(count, Crossing::TokensThatFit(*this, bytes_each + 8), chunk);
  });
}

absl::Status GpuTier::Experts(const ExpertsCall& call, std::optional<Stream> stream) {
  const int index = model_.plan.vram.HomeOf(call.layer);
  if (index < 0 && !stream) return CpuExperts(model_, call);
  Card* home = index >= 0 ? cards_[index].get() : nullptr;
  const bool crosses = !stream || index != 0;
  const int64_t inputs = 4 * (call.width + int64_t{2} * call.top_k);
  int64_t most = std::min(kMaxChunkItems / call.top_k,
                          Crossing::TokensThatFit(*this, crosses ? inputs + 4 * call.y_floats()
                                                                 : int64_t{4} * call.top_k));
  if (home != nullptr) {
    // A chunk that crosses keeps a copy of its inputs in the scratch memory too.
    const Card::Layer& layer = home->layer(call.layer);
    most = std::min(most, home->launcher.TokensThatFit(layer.shapes, layer.experts, call.top_k,
                                                       crosses ? inputs : 0,
                                                       home->scratch.size() - Scratch::Slack(3)));
  }
  return InTurn(stream, [&] {
    return InChunks(call.tokens, most, [&](int64_t first_token, int64_t count) {
      return ExpertsChunk(call.Chunk(first_token, count), home, call.tokens, !stream);
    });
  });
}

absl::Status GpuTier::ExpertsChunk(const ExpertsCall& call, Card* home, int64_t call_tokens,
                                   bool blocking) {
  const int64_t slots = call.tokens * call.top_k;
  const int64_t x_floats = call.tokens * call.width;
  const bool crosses = blocking || home != &first();
  const bool cached = home != nullptr && home->caches_experts;
  // The CPU is little help with a chunk too long for its outputs to fit the exchange.
  const int64_t floats_if_shared = (1 + call.top_k) * (call.width + 2) + call.y_floats();
  const bool shared = cached && !model_.plan.request.reproducible &&
                      call.tokens <= Crossing::TokensThatFit(*this, 4 * floats_if_shared);

  Crossing crossing(*this, blocking);
  Note note{.target = call.layer,
            .top_k = call.top_k,
            .keeps = call_tokens <= kMostDecodeTokens,
            .tokens = call.tokens,
            .cols = call.width,
            .rows = call.y_floats()};
  const bool recorded = home != nullptr && !cached && model_.routing_log->recording();
  if (crosses || cached || recorded) note.ids = crossing.In(call.experts, slots);
  if (crosses || shared) note.x = crossing.In(call.x, x_floats);
  if (crosses && call.weights != nullptr) note.weights = crossing.In(call.weights, slots);
  if (crosses) note.y = crossing.Out(call.y, call.tokens * call.y_floats());
  if (shared) note.cpu_slots = crossing.Room(slots * call.width);
  if (cached) {
    note.waves = static_cast<int>(CeilDiv(std::min<int64_t>(slots, home->layer(call.layer).experts),
                                          model_.plan.mailbox.wave_experts));
  }
  TIERLINE_TRY(crossing.Send(note));
  if (recorded) CallHost(first().compute, HostStep::kRecord);
  if (home == nullptr) {
    CallHost(first().compute, HostStep::kExperts);
    return crossing.Return();
  }

  const Card::Layer& layer = home->layer(call.layer);
  GpuExpertsCall local{call.x,
                       call.experts,
                       call.weights,
                       call.y,
                       call.tokens,
                       call.top_k,
                       call_tokens > kMostRowKernelTokens,
                       layer.directory,
                       layer.experts};
  Scratch scratch(home->scratch);
  // The steps need not wait for the launches that follow.
  if (cached) host_.Follow(first().compute);
  home->compute.Follow(first().compute);
  if (crosses) {
    // Many blocks read each input, so it is brought over once.
    gpu::Post pull{};
    const auto bring = [&]<class T>(const T* from, int64_t count, gpu::Move& move) {
      T* to = from != nullptr ? scratch.Take<T>(count) : nullptr;
      if (from != nullptr) move = MoveOf(to, from, count);
      return to;
    };
    local.x = bring(note.x, x_floats, pull.moves[0]);
    local.ids = bring(static_cast<const int32_t*>(note.ids), slots, pull.moves[1]);
    local.weights = bring(note.weights, slots, pull.moves[2]);
    local.y = note.y;
    home->launcher.Post(pull);
  }
  Launcher::ExpertWork work = home->launcher.StartExperts(layer.shapes, local, scratch);
  cached ? QueueWaves(*home, note, work) : home->RunPass(work, call.layer, 0);
  home->launcher.SumExperts(work, mailbox_.alarms, cached, note.cpu_slots);
  first().compute.Follow(home->compute);
  return crossing.Return();
}

// There are as many waves as there would be if every expert missed. Spare ones find nothing to do.
void GpuTier::QueueWaves(Card& home, const Note& note, Launcher::ExpertWork& work) {
  for (int wave = 0; wave < note.waves; ++wave) {
    const Signal& buffer_free = home.computed[wave % 2];
    if (wave >= 2) host_.Await(buffer_free);
    CallHost(host_, wave == 0 ? HostStep::kBegin : HostStep::kNextWave);
    home.upload.Follow(host_);
    home.Upload(mailbox_.uploads[wave % 2].arguments());
    home.compute.Follow(home.upload);
    home.RunPass(work, note.target, wave);
    if (wave + 2 < note.waves) buffer_free.Raise(home.compute.stream);
    if (note.cpu_slots != nullptr) CallHost(host_, HostStep::kRunOnCpu);
  }
  if (!model_.store->HoldsLayer(note.target, true)) {
    host_.Follow(home.upload);
    CallHost(host_, HostStep::kReleaseRam);
  }
  home.compute.Follow(host_);
}

}  // namespace tierline
