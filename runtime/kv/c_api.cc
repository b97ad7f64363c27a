// The C API of the KV store.
#include <absl/cleanup/cleanup.h>

#include "runtime/api_call.h"
#include "runtime/gpu/gpu_tier.h"
#include "runtime/kv/tier.h"

using tierline::BadArgument;
using tierline::Call;

struct tierline_sequence {
  tierline_sequence(std::shared_ptr<tierline::Model> of, tierline::KvSequence made)
      : model(std::move(of)), store(*model->kv->store()), kv(std::move(made)) {}
  tierline_sequence(const tierline_sequence&) = delete;
  tierline_sequence& operator=(const tierline_sequence&) = delete;
  ~tierline_sequence() {
    // Submitted work may still name it.
    if (submitted) model->gpus->WaitUntilIdle();
    store.Free(kv);
  }

  std::shared_ptr<tierline::Model> model;
  tierline::KvStore& store;
  tierline::KvSequence kv;
  std::atomic<bool> submitted = false;
};

namespace {

absl::Status Make(
    const std::shared_ptr<tierline::Model>& model, tierline_sequence** sequence,
    absl::FunctionRef<absl::StatusOr<tierline::KvSequence>(tierline::KvStore&)> make) {
  *sequence = nullptr;
  tierline::KvStore* store = model->kv->store();
  if (store == nullptr) return BadArgument("call tierline_kv_define first");
  TIERLINE_ASSIGN(tierline::KvSequence made, make(*store));
  absl::Cleanup discard = [&] { store->Free(made); };
  *sequence = new tierline_sequence(model, std::move(made));
  std::move(discard).Cancel();
  return absl::OkStatus();
}

absl::Status CheckSubmit(tierline_sequence& sequence, int32_t lane, const void* bytes) {
  TIERLINE_TRY(sequence.model->CheckHasGpu());
  TIERLINE_TRY(sequence.store.CheckLane(lane));
  if (sequence.store.layout().lanes[lane].row_bytes % 16 != 0 ||
      reinterpret_cast<uintptr_t>(bytes) % 16 != 0)
    return BadArgument("on a stream, a row's size and the array's address must be multiples of 16");
  sequence.submitted = true;
  return absl::OkStatus();
}

}  // namespace

tierline_error* tierline_kv_define(tierline_model* model, const tierline_kv_lane* lanes,
                                   int32_t count, int64_t state_bytes, int32_t checkpoints) {
  return Call({{model}, {lanes, count}}, [&] {
    return model->model->kv->Define({{lanes, lanes + count}, state_bytes, checkpoints});
  });
}

tierline_error* tierline_sequence_create(tierline_model* model, tierline_sequence** sequence) {
  return Call({{model}, {sequence}}, [&] {
    return Make(model->model, sequence, [](tierline::KvStore& store) { return store.Create(); });
  });
}

tierline_error* tierline_sequence_fork(const tierline_sequence* parent,
                                       tierline_sequence** sequence) {
  return Call({{parent}, {sequence}}, [&] {
    return Make(parent->model, sequence,
                [&](tierline::KvStore& store) { return store.Fork(parent->kv); });
  });
}

tierline_error* tierline_sequence_restore(tierline_model* model, const char* path,
                                          tierline_sequence** sequence) {
  return Call({{model}, {path}, {sequence}}, [&] {
    return Make(model->model, sequence,
                [&](tierline::KvStore&) { return model->model->kv->Restore(path); });
  });
}

tierline_error* tierline_sequence_park(const tierline_sequence* sequence, const char* path) {
  return Call({{sequence}, {path}}, [&] { return sequence->model->kv->Park(sequence->kv, path); });
}

void tierline_sequence_free(tierline_sequence* sequence) { delete sequence; }

int64_t tierline_sequence_rows(const tierline_sequence* sequence, int32_t lane) {
  return sequence != nullptr && sequence->store.CheckLane(lane).ok()
             ? sequence->store.Rows(sequence->kv, lane)
             : -1;
}

tierline_error* tierline_sequence_roll_back(tierline_sequence* sequence, int64_t tokens,
                                            int64_t* kept) {
  return Call({{sequence}, {kept}}, [&] {
    if (tokens < 0) return BadArgument("cannot roll back to %d tokens", tokens);
    *kept = sequence->store.RollBack(sequence->kv, tokens);
    return absl::OkStatus();
  });
}

tierline_error* tierline_kv_append(tierline_sequence* sequence, int32_t lane, const void* rows,
                                   int64_t count) {
  return Call({{sequence}, {rows, count}}, [&] {
    tierline::KvStore& store = sequence->store;
    TIERLINE_TRY(store.CheckLane(lane));
    return store.Append(
        sequence->kv.lanes[lane],
        std::span(static_cast<const uint8_t*>(rows), count * store.layout().lanes[lane].row_bytes));
  });
}

tierline_error* tierline_kv_gather(const tierline_sequence* sequence, int32_t lane,
                                   const int64_t* blocks, int64_t count, void* rows) {
  return Call({{sequence}, {blocks, count}, {rows, count}}, [&] {
    TIERLINE_TRY(sequence->store.CheckLane(lane));
    const tierline::Timeline::Span span(sequence->model->timeline(), "CPU", "gather KV");
    return sequence->store.Gather(sequence->kv.lanes[lane], std::span(blocks, count),
                                  static_cast<uint8_t*>(rows));
  });
}

tierline_error* tierline_submit_kv_append(tierline_sequence* sequence, int32_t lane,
                                          const void* rows, int64_t count, void* stream) {
  return Call({{sequence}, {rows, count}}, [&] {
    TIERLINE_TRY(CheckSubmit(*sequence, lane, rows));
    return sequence->model->gpus->KvAppend(sequence->kv.lanes[lane],
                                           static_cast<const uint8_t*>(rows), count,
                                           sequence->store.layout().lanes[lane].row_bytes, stream);
  });
}

tierline_error* tierline_submit_kv_gather(tierline_sequence* sequence, int32_t lane,
                                          const int64_t* blocks, int64_t count, void* rows,
                                          void* stream) {
  return Call({{sequence}, {blocks, count}, {rows, count}}, [&] {
    TIERLINE_TRY(CheckSubmit(*sequence, lane, rows));
    return sequence->model->gpus->KvGather(sequence->kv.lanes[lane], blocks, count,
                                           static_cast<uint8_t*>(rows), stream);
  });
}

tierline_error* tierline_kv_save_state(tierline_sequence* sequence, int64_t tokens,
                                       const void* state) {
  return Call({{sequence}, {state}}, [&] {
    return sequence->store.SaveState(sequence->kv, tokens, static_cast<const uint8_t*>(state));
  });
}

tierline_error* tierline_kv_load_state(const tierline_sequence* sequence, void* state,
                                       int64_t* tokens) {
  return Call({{sequence}, {state}, {tokens}}, [&] {
    TIERLINE_ASSIGN(*tokens, sequence->store.LoadState(sequence->kv, static_cast<uint8_t*>(state)));
    return absl::OkStatus();
  });
}
