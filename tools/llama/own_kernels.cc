#include "tools/llama/own_kernels.h"

#include "tools/llama/errors.h"

namespace tierline::llama {
namespace {

constexpr size_t kFloat = sizeof(float);

float* Floats(Place place) { return static_cast<float*>(place.data); }

// Copies `tokens` vectors from one order of the value heads to the other.
void Reorder(Processor& on, const ValueHeads& heads, int64_t tokens, Place grouped, Place tiled) {
  const size_t head = heads.width * kFloat;
  const size_t first = heads.first * kFloat;
  const size_t token = first + head * heads.keys * heads.per_key;
  const auto copy = [&](ggml_tensor* in_groups, ggml_tensor* in_tiles) {
    on.Queue(heads.in_columns ? ggml_cpy(on.context(), in_tiles, in_groups)
                              : ggml_cpy(on.context(), in_groups, in_tiles));
  };
  const auto values = [&](Place place, size_t by_key, size_t within_key) {
    return on.Strided(place + first, GGML_TYPE_F32,
                      {heads.width, heads.keys, heads.per_key, tokens},
                      std::array{kFloat, by_key, within_key, token});
  };
  const auto before = [&](Place place) {
    return on.Strided(place, GGML_TYPE_F32, {heads.first, tokens, 1, 1},
                      std::array{kFloat, token, token * tokens, token * tokens});
  };
  copy(values(grouped, head * heads.per_key, head), values(tiled, head, head * heads.keys));
  if (first > 0) copy(before(grouped), before(tiled));
  on.Run();
}

std::vector<int64_t> RowsOf(Processor& on, const ggml_tensor* node) {
  const std::vector<int32_t> rows = on.ReadIds(node->src[1]);
  return {rows.begin(), rows.end()};
}

}  // namespace

void Multiply(tierline_model* model, Processor& on, const Served& weight, const ggml_tensor* node) {
  const ggml_tensor* input = node->src[1];
  if (input->type != GGML_TYPE_F32) Refuse(node->src[0], "is given an input that is not F32");
  const int64_t tokens = ggml_nrows(input);
  const ValueHeads& heads = weight.heads;
  Place x = ggml_is_contiguous(input) ? Place::Of(input) : on.Copy(input, Spare::kInput);
  if (heads.in_columns) {
    const Place grouped = on.Room(Spare::kOutput, ggml_nelements(input) * kFloat);
    Reorder(on, heads, tokens, grouped, std::exchange(x, grouped));
  }
  const bool reorders_rows = heads.width > 0 && !heads.in_columns;
  const Place y = reorders_rows ? on.Room(Spare::kOutput, ggml_nbytes(node)) : Place::Of(node);
  const tierline_product product{weight.id, node->ne[0], Floats(y)};
  if (on.is_gpu()) {
    on.InOrder(model, [&](void* stream) {
      Check(tierline_submit_matmul(model, &product, 1, Floats(x), tokens, input->ne[0], stream));
    });
  } else {
    Check(tierline_matmul(model, &product, 1, Floats(x), tokens, input->ne[0]));
  }
  if (reorders_rows) Reorder(on, heads, tokens, y, Place::Of(node));
}

void RunExperts(tierline_model* model, Processor& on, int32_t layer, const ggml_tensor* first,
                const ggml_tensor* down) {
  const int64_t width = down->ne[0];
  const auto top_k = static_cast<int32_t>(down->ne[1]);
  const int64_t tokens = down->ne[2];
  // The host may have given the input's memory to the output.
  const float* x = Floats(on.Copy(first->src[1], Spare::kInput));
  const auto* ids = static_cast<const int32_t*>(on.Copy(first->src[2], Spare::kIds).data);
  float* y = Floats(Place::Of(down));
  if (on.is_gpu()) {
    on.InOrder(model, [&](void* stream) {
      Check(
          tierline_submit_experts(model, layer, x, tokens, width, ids, nullptr, top_k, y, stream));
    });
  } else {
    Check(tierline_experts(model, layer, x, tokens, width, ids, nullptr, top_k, y));
  }
}

void PrefetchRows(tierline_model* model, Processor& on, const Served& weight,
                  const ggml_tensor* node) {
  const std::vector<int64_t> rows = RowsOf(on, node);
  Check(tierline_prefetch_rows(model, weight.id, rows.data(), std::ssize(rows)));
}

void GetRows(tierline_model* model, Processor& on, const Served& weight, const ggml_tensor* node) {
  const std::vector<int64_t> rows = RowsOf(on, node);
  const ggml_tensor* table = node->src[0];
  float* y = Floats(Place::Of(node));
  if (weight.is_foreign)
    return Check(tierline_rows(model, weight.id, rows.data(), std::ssize(rows), y));
  if (table->type == GGML_TYPE_F32)
    return Check(tierline_raw_rows(model, weight.id, rows.data(), std::ssize(rows), y));
  void* raw = on.Room(Spare::kInput, rows.size() * table->nb[1]).data;
  Check(tierline_raw_rows(model, weight.id, rows.data(), std::ssize(rows), raw));
  ggml_get_type_traits(table->type)->to_float(raw, y, ggml_nelements(node));
}

}  // namespace tierline::llama
