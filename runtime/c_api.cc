// The C API of models and their weights.
#include "runtime/api_call.h"
#include "runtime/gpu/gpu_tier.h"
#include "runtime/kv/tier.h"
#include "runtime/operations.h"

using tierline::BadArgument;
using tierline::Call;

namespace {

struct Holdings {
  const tierline::ClassCounters& counters;
  int64_t ram_bytes = 0;
  int64_t unpacked_bytes = 0;
  int64_t vram_bytes = 0;
};

Holdings HoldingsOf(const tierline::Model& model, int32_t weight_class) {
  if (weight_class == TIERLINE_KV) {
    tierline::KvStore* store = model.kv->store();
    const auto [ram, vram] = store != nullptr ? store->UsedBytes() : std::pair<int64_t, int64_t>();
    return {model.kv->counters(), ram, 0, vram};
  }
  const tierline::WeightClass kind = tierline::kAllClasses[weight_class];
  return {model.store->counters()[kind], model.plan.resident_bytes[kind],
          model.store->unpacked_bytes()[kind], model.plan.vram.resident_bytes[kind]};
}

void DescribeVram(std::span<const int64_t> budgets, std::span<const tierline::GpuPlan> plans,
                  tierline_model_info& info) {
  info.vram_budget = info.vram_planned = info.vram_cache_bytes = 0;
  for (size_t gpu = 0; gpu < plans.size(); ++gpu) {
    info.vram_budget += budgets[gpu];
    info.vram_planned += plans[gpu].total_bytes();
    info.vram_cache_bytes += plans[gpu].cache_bytes;
  }
}

}  // namespace

// The names of codecs, instruction sets and readers are string literals, so they end in a zero.
tierline_model::tierline_model(std::shared_ptr<tierline::Model> opened)
    : model(std::move(opened)), architecture(model->manifest.metadata.architecture()) {
  const tierline::Manifest& manifest = model->manifest;
  const tierline::Plan& plan = model->plan;
  info = {architecture.c_str(),
          model->store->queue().method().data(),
          IsaName(plan.request.arithmetic.isa).data(),
          plan.request.threads,
          static_cast<int32_t>(manifest.weights.size()),
          manifest.layer_count,
          manifest.experts_used,
          manifest.ngram ? manifest.ngram->rows_per_token() : 0,
          plan.request.ram_bytes,
          plan.total_bytes(),
          plan.cache_bytes,
          static_cast<int32_t>(plan.vram.gpus.size()),
          -1,
          "",
          ""};
  if (const tierline::GpuTier* gpus = model->gpus.get()) {
    info.gpu = gpus->facts().ordinal;
    info.gpu_name = gpus->facts().name.c_str();
    info.handoff = gpus->handoff_method();
    info.stream = gpus->stream();
    info.pinned_bytes = gpus->pinned_bytes();
    info.upload_bytes_per_second = 1 / gpus->rates().upload_byte;
    info.handoff_seconds = gpus->rates().handoff;
  }
  DescribeVram(plan.request.vram_bytes, plan.vram.gpus, info);
  for (const tierline::Weight& weight : manifest.weights) {
    weights.push_back({weight.name.c_str(), weight.codec->name.data(), weight.codec->gguf_type,
                       static_cast<int32_t>(weight.kind()), weight.place.layer, weight.count(),
                       weight.rows, weight.cols, weight.file_bytes,
                       weight.codec->decode_row != nullptr ? 1 : 0,
                       static_cast<int32_t>(weight.place.role)});
  }
  info.table = manifest.TableId();
  if (const auto& table = manifest.sharded_table) {
    tierline_weight_info whole = weights[table->shards[0]];
    whole.name = table->name.c_str();
    whole.bytes = whole.bytes / whole.rows * table->rows();
    whole.rows = table->rows();
    weights.push_back(whole);
  }
}

const char* tierline_version() { return TIERLINE_VERSION; }

tierline_error* tierline_options_create(tierline_options** options) {
  return Call({{options}}, [&] {
    *options = new tierline_options;
    return absl::OkStatus();
  });
}

void tierline_options_free(tierline_options* options) { delete options; }

tierline_error* tierline_options_set(tierline_options* options, const char* key,
                                     const char* value) {
  return Call({{options}, {key}, {value}}, [&] { return options->options.Set(key, value); });
}

tierline_error* tierline_options_set_executor(tierline_options* options, int32_t threads,
                                              tierline_run run, void* context) {
  return Call({{options}}, [&] {
    if (run == nullptr || threads < 1 || threads > tierline::kMaxThreads) {
      return BadArgument("an executor needs a function, and from 1 to %d threads",
                         tierline::kMaxThreads);
    }
    options->options.host_threads = {threads, run, context};
    return absl::OkStatus();
  });
}

tierline_error* tierline_open(const char* path, const tierline_options* options,
                              tierline_model** model) {
  return Call({{path}, {model}}, [&] {
    *model = nullptr;
    TIERLINE_ASSIGN(
        auto opened,
        tierline::Model::Open(path, options != nullptr ? options->options : tierline::Options()));
    *model = new tierline_model(std::move(opened));
    return absl::OkStatus();
  });
}

void tierline_close(tierline_model* model) { delete model; }

tierline_error* tierline_set_ram_budget(tierline_model* model, int64_t bytes, int32_t timeout_ms) {
  return Call({{model}}, [&] {
    if (bytes < 0) return BadArgument("a budget of %d bytes is out of range", bytes);
    const auto describe = [&](const tierline::RamBudget& now) {
      model->info.ram_budget = now.budget_bytes;
      model->info.ram_planned = now.planned_bytes;
      model->info.cache_bytes = now.cache_bytes;
    };
    return model->model->budget->SetRam(bytes, absl::Milliseconds(timeout_ms), describe);
  });
}

tierline_error* tierline_set_vram_budget(tierline_model* model, int32_t gpu, int64_t bytes) {
  return Call({{model}}, [&] {
    if (bytes < 0) return BadArgument("a budget of %d bytes is out of range", bytes);
    TIERLINE_TRY(model->model->CheckHasGpu());
    return model->model->gpus->SetBudget(
        gpu, bytes, [&](auto budgets, auto plans) { DescribeVram(budgets, plans, model->info); });
  });
}

const char* tierline_class_name(int32_t weight_class) {
  if (weight_class < 0 || weight_class > TIERLINE_KV) return nullptr;
  return weight_class == TIERLINE_KV ? "kv" : ClassName(tierline::kAllClasses[weight_class]).data();
}

const tierline_model_info* tierline_describe(const tierline_model* model) {
  return model != nullptr ? &model->info : nullptr;
}

const tierline_weight_info* tierline_describe_weight(const tierline_model* model, int32_t weight) {
  return model != nullptr && weight >= 0 && weight < std::ssize(model->weights)
             ? &model->weights[weight]
             : nullptr;
}

int32_t tierline_find_weight(const tierline_model* model, const char* name) {
  return model != nullptr && name != nullptr ? model->model->manifest.Find(name) : -1;
}

int64_t tierline_metadata(const tierline_model* model, const char* key, char* json,
                          int64_t capacity) {
  int64_t length = -1;
  tierline_error_free(Call({{model}, {key}}, [&] {
    if (const tierline::Value* value = model->model->manifest.metadata.Find(key))
      length = std::snprintf(json, json != nullptr ? std::max<int64_t>(capacity, 0) : 0, "%s",
                             value->ToJson().c_str());
    return absl::OkStatus();
  }));
  return length;
}

const char* tierline_counter_name(int32_t counter) {
  constexpr std::array kNames = {
      "resident_bytes", "unpacked_bytes", "read_bytes",     "hits",      "misses",
      "evictions",      "stall_ns",       "vram_bytes",     "vram_hits", "uploads",
      "cpu_runs",       "upload_bytes",   "vram_evictions", "guesses",   "guesses_used",
      "guesses_wasted", "written_bytes"};
  return counter >= 0 && counter < std::ssize(kNames) ? kNames[counter] : nullptr;
}

int64_t tierline_count(const tierline_model* model, int32_t weight_class, int32_t counter) {
  if (model == nullptr || tierline_class_name(weight_class) == nullptr) return -1;
  const auto [counters, ram, unpacked, vram] = HoldingsOf(*model->model, weight_class);
  const std::array<int64_t, 17> values = {ram,
                                          unpacked,
                                          counters.read_bytes,
                                          counters.hits,
                                          counters.misses,
                                          counters.evictions,
                                          counters.stall_nanoseconds,
                                          vram,
                                          counters.vram_hits,
                                          counters.uploads,
                                          counters.cpu_runs,
                                          counters.upload_bytes,
                                          counters.vram_evictions,
                                          counters.guesses,
                                          counters.guesses_used,
                                          counters.guesses_wasted,
                                          counters.written_bytes};
  return counter >= 0 && counter < std::ssize(values) ? values[counter] : -1;
}

tierline_error* tierline_matmul(tierline_model* model, const tierline_product* products,
                                int32_t count, const float* x, int64_t tokens, int64_t cols) {
  return Call({{model}, {products, count}, {x, tokens}},
              [&] { return Matmul(*model->model, std::span(products, count), x, tokens, cols); });
}

tierline_error* tierline_experts(tierline_model* model, int32_t layer, const float* x,
                                 int64_t tokens, int64_t width, const int32_t* experts,
                                 const float* weights, int32_t top_k, float* y) {
  return Call({{model}, {x, tokens}, {experts, tokens}, {y, tokens}}, [&] {
    return Experts(*model->model, {layer, x, tokens, width, experts, weights, top_k, y});
  });
}

tierline_error* tierline_rows(tierline_model* model, int32_t weight, const int64_t* rows,
                              int64_t count, float* y) {
  return Call({{model}, {rows, count}, {y, count}},
              [&] { return Rows(*model->model, weight, std::span(rows, count), y); });
}

tierline_error* tierline_submit_matmul(tierline_model* model, const tierline_product* products,
                                       int32_t count, const float* x, int64_t tokens, int64_t cols,
                                       void* stream) {
  return Call({{model}, {products, count}, {x, tokens}}, [&] {
    return Matmul(*model->model, std::span(products, count), x, tokens, cols, stream);
  });
}

tierline_error* tierline_submit_experts(tierline_model* model, int32_t layer, const float* x,
                                        int64_t tokens, int64_t width, const int32_t* experts,
                                        const float* weights, int32_t top_k, float* y,
                                        void* stream) {
  return Call({{model}, {x, tokens}, {experts, tokens}, {y, tokens}}, [&] {
    return Experts(*model->model, {layer, x, tokens, width, experts, weights, top_k, y}, stream);
  });
}

tierline_error* tierline_submit_rows(tierline_model* model, int32_t weight, const int64_t* rows,
                                     int64_t count, float* y, void* stream) {
  return Call({{model}, {rows, count}, {y, count}},
              [&] { return Rows(*model->model, weight, std::span(rows, count), y, stream); });
}

tierline_error* tierline_join(tierline_model* model, void* stream) {
  return Call({{model}}, [&] {
    TIERLINE_TRY(model->model->CheckHasGpu());
    return model->model->gpus->Join(stream);
  });
}

tierline_error* tierline_wait_event(tierline_model* model, void* event) {
  return Call({{model}, {event}}, [&] {
    TIERLINE_TRY(model->model->CheckHasGpu());
    return model->model->gpus->Wait(event);
  });
}

tierline_error* tierline_record_event(tierline_model* model, void* event) {
  return Call({{model}, {event}}, [&] {
    TIERLINE_TRY(model->model->CheckHasGpu());
    return model->model->gpus->Record(event);
  });
}

tierline_error* tierline_check(tierline_model* model) {
  return Call({{model}}, [&] {
    tierline::GpuTier* gpus = model->model->gpus.get();
    return gpus != nullptr ? gpus->steps().TakeError(false) : absl::OkStatus();
  });
}

tierline_error* tierline_raw_rows(tierline_model* model, int32_t weight, const int64_t* rows,
                                  int64_t count, void* bytes) {
  return Call({{model}, {rows, count}, {bytes, count}}, [&] {
    return RawRows(*model->model, weight, std::span(rows, count), static_cast<uint8_t*>(bytes));
  });
}

tierline_error* tierline_ngram_rows(const tierline_model* model, const int32_t* tokens,
                                    int64_t context, int64_t count, int64_t* rows) {
  return Call({{model}, {tokens, context}, {tokens, count}, {rows, count}}, [&] {
    return NGramRows(*model->model, std::span(tokens, context + count), context, rows);
  });
}

tierline_error* tierline_prefetch_rows(tierline_model* model, int32_t weight, const int64_t* rows,
                                       int64_t count) {
  return Call({{model}, {rows, count}},
              [&] { return PrefetchRows(*model->model, weight, std::span(rows, count)); });
}

tierline_error* tierline_prefetch_experts(tierline_model* model, int32_t layer,
                                          const int32_t* experts, int64_t count) {
  return Call({{model}, {experts, count}},
              [&] { return PrefetchExperts(*model->model, layer, std::span(experts, count)); });
}

tierline_error* tierline_hint_router_input(tierline_model* model, int32_t layer, const float* x,
                                           int64_t tokens, int64_t width) {
  return Call({{model}, {x, tokens}},
              [&] { return model->model->lookahead->HintRouterInput(layer, x, tokens, width); });
}

tierline_error* tierline_save_trace(tierline_model* model, const char* path) {
  return Call({{model}, {path}}, [&] {
    TIERLINE_TRY(model->model->CheckMayReplace(path));
    return model->model->routing_log->SaveTrace(path);
  });
}

tierline_error* tierline_save_hot_set(tierline_model* model, const char* path) {
  return Call({{model}, {path}}, [&] {
    TIERLINE_TRY(model->model->CheckMayReplace(path));
    TIERLINE_ASSIGN(const uint64_t fingerprint, model->model->Fingerprint());
    return model->model->routing_log->SaveHotSet(path, fingerprint);
  });
}

tierline_error* tierline_warm_start(tierline_model* model, const char* path) {
  return Call({{model}, {path}}, [&] {
    TIERLINE_ASSIGN(const uint64_t fingerprint, model->model->Fingerprint());
    const absl::MutexLock turn(&model->model->turn);
    return model->model->routing_log->WarmStart(path, fingerprint);
  });
}

tierline_error* tierline_save_timeline(tierline_model* model, const char* path) {
  return Call({{model}, {path}}, [&] {
    tierline::Model& opened = *model->model;
    if (!opened.timeline().on())
      return BadArgument("no timeline was kept; open the model with timeline-events");
    TIERLINE_TRY(opened.CheckMayReplace(path));
    if (opened.gpus != nullptr) TIERLINE_TRY(opened.gpus->CollectTimeline());
    return opened.timeline().Save(path);
  });
}
