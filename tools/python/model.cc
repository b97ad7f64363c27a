#include <array>
#include <atomic>
#include <cstring>

#include "tools/python/binding.h"

namespace tierline::api {
namespace {

// `context` is the address of GOMP_parallel, in the OpenMP library whose threads are lent.
void RunOnOpenMp(void* context, int32_t count, tierline_body body, void* argument) {
  std::atomic<int32_t> next = 0;
  auto work = [&] {
    for (int32_t index = next++; index < count; index = next++) body(argument, index);
  };
  using Parallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);
  reinterpret_cast<Parallel>(context)([](void* self) { (*static_cast<decltype(work)*>(self))(); },
                                      &work, count, 0);
}

void OpenModel(ModelHandle* self, const std::string& path, const Settings& settings,
               std::optional<std::pair<uintptr_t, int32_t>> openmp) {
  Options options;
  Unlocked([&] { return MakeOptions(settings, options); });
  if (openmp) {
    Unlocked([&] {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds it as a number.
      auto* parallel = reinterpret_cast<void*>(openmp->first);
      return tierline_options_set_executor(options.get(), openmp->second, RunOnOpenMp, parallel);
    });
  }
  new (self) ModelHandle(tierline_open, path.c_str(), options.get());
}

// Text from a model file need not be valid UTF-8.
nb::object Text(const char* text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "backslashreplace"));
}

nb::tuple Describe(const ModelHandle& model) {
  const tierline_model_info& info = *tierline_describe(model.Get().get());
  return nb::make_tuple(Text(info.architecture), info.io_method, info.isa, info.threads,
                        info.layers, info.experts_used, info.rows_per_token, info.ram_budget,
                        info.ram_planned, info.cache_bytes, info.gpus, info.vram_budget,
                        info.vram_planned);
}

const tierline_weight_info& InfoOf(const ModelHandle& model, int32_t weight) {
  const tierline_weight_info* info = tierline_describe_weight(model.Get().get(), weight);
  Require(info != nullptr, "there is no such weight");
  return *info;
}

nb::tuple DescribeWeight(const ModelHandle& model, int32_t id) {
  constexpr auto kRoles = std::to_array<const char*>({"gate", "up", "gate_up", "down", ""});
  const tierline_weight_info& w = InfoOf(model, id);
  return nb::make_tuple(id, Text(w.name), w.type, tierline_class_name(w.weight_class), w.layer,
                        w.count, w.rows, w.cols, w.bytes, w.computable != 0, kRoles.at(w.role));
}

std::optional<std::string> MetadataJson(const ModelHandle& model, const std::string& key) {
  const int64_t length = tierline_metadata(model.Get().get(), key.c_str(), nullptr, 0);
  if (length < 0) return std::nullopt;
  std::string json(length, ' ');
  tierline_metadata(model.Get().get(), key.c_str(), json.data(), length + 1);
  return json;
}

nb::dict Counts(const ModelHandle& model) {
  nb::dict classes;
  for (int32_t kind = 0; kind <= TIERLINE_KV; ++kind) {
    nb::list counts;
    for (int32_t counter = 0; counter <= TIERLINE_WRITTEN_BYTES; ++counter)
      counts.append(tierline_count(model.Get().get(), kind, counter));
    classes[tierline_class_name(kind)] = counts;
  }
  return classes;
}

struct Vectors {
  template <class T>
  explicit Vectors(const Array<T>& array)
      : length(array.ndim() > 0 ? static_cast<int64_t>(array.shape(array.ndim() - 1)) : 1),
        count(Size(array) / std::max<int64_t>(length, 1)) {}

  int64_t length;
  int64_t count;
};

void Matmul(const ModelHandle& model, const std::vector<std::pair<int32_t, Array<float>>>& outputs,
            const Array<const float>& x) {
  const Vectors inputs(x);
  std::vector<tierline_product> products;
  for (const auto& [weight, y] : outputs) {
    Require(Vectors(y).count == inputs.count, "each output needs one row per token");
    products.push_back({weight, Vectors(y).length, y.data()});
  }
  model.Call(tierline_matmul, products.data(), static_cast<int32_t>(products.size()), x.data(),
             inputs.count, inputs.length);
}

void Experts(const ModelHandle& model, int32_t layer, const Array<const float>& x,
             const Array<const int32_t>& experts, const std::optional<Array<const float>>& weights,
             const Array<float>& y) {
  const Vectors inputs(x);
  const Vectors chosen(experts);
  Require(chosen.count == inputs.count, "experts needs one row per token");
  Require(
      !weights || (Size(*weights) == Size(experts) && Vectors(*weights).length == chosen.length),
      "weights needs the shape of experts");
  Require(Size(y) == Size(x) * (weights ? 1 : chosen.length), "the output has the wrong size");
  model.Call(tierline_experts, layer, x.data(), inputs.count, inputs.length, experts.data(),
             weights ? weights->data() : nullptr, static_cast<int32_t>(chosen.length), y.data());
}

void Rows(const ModelHandle& model, int32_t weight, const Array<const int64_t>& rows,
          const Array<float>& y) {
  Require(Size(y) == Size(rows) * InfoOf(model, weight).cols, "the output has the wrong size");
  model.Call(tierline_rows, weight, rows.data(), Size(rows), y.data());
}

void RawRows(const ModelHandle& model, int32_t weight, const Array<const int64_t>& rows,
             const Array<uint8_t>& y) {
  const tierline_weight_info& info = InfoOf(model, weight);
  Require(Size(y) == Size(rows) * (info.bytes / info.rows), "the output has the wrong size");
  model.Call(tierline_raw_rows, weight, rows.data(), Size(rows), y.data());
}

void NGramRows(const ModelHandle& model, const Array<const int32_t>& tokens, int64_t context,
               const Array<int64_t>& rows) {
  Require(
      Size(rows) == (Size(tokens) - context) * tierline_describe(model.Get().get())->rows_per_token,
      "the output has the wrong size");
  model.Call(tierline_ngram_rows, tokens.data(), context, Size(tokens) - context, rows.data());
}

template <auto kFunction, class Id>
void Prefetch(const ModelHandle& model, int32_t owner, const Array<const Id>& ids) {
  model.Call(kFunction, owner, ids.data(), Size(ids));
}

void HintRouterInput(const ModelHandle& model, int32_t layer, const Array<const float>& x) {
  model.Call(tierline_hint_router_input, layer, x.data(), Vectors(x).count, Vectors(x).length);
}

template <auto kFunction>
void WithPath(const ModelHandle& model, const std::string& path) {
  model.Call(kFunction, path.c_str());
}

}  // namespace

void BindModel(nb::module_& module) {
  const nb::arg any;
  nb::class_<ModelHandle>(module, "Handle")
      .def("__init__", OpenModel, any, any, nb::arg().none())
      .def("close", &ModelHandle::Close)
      .def("describe", Describe)
      .def("weight_count",
           [](const ModelHandle& model) { return tierline_describe(model.Get().get())->weights; })
      .def("table_id",
           [](const ModelHandle& model) { return tierline_describe(model.Get().get())->table; })
      .def("weight", DescribeWeight)
      .def("metadata", MetadataJson)
      .def("counts", Counts)
      .def("set_ram_budget",
           [](const ModelHandle& model, int64_t bytes, int32_t timeout_ms) {
             model.Call(tierline_set_ram_budget, bytes, timeout_ms);
           })
      .def("set_vram_budget",
           [](const ModelHandle& model, int32_t gpu, int64_t bytes) {
             model.Call(tierline_set_vram_budget, gpu, bytes);
           })
      .def("matmul", Matmul)
      .def("experts", Experts, any, any, any, nb::arg().none(), any)
      .def("rows", Rows)
      .def("raw_rows", RawRows)
      .def("ngram_rows", NGramRows)
      .def("prefetch_rows", Prefetch<tierline_prefetch_rows, int64_t>)
      .def("prefetch_experts", Prefetch<tierline_prefetch_experts, int32_t>)
      .def("hint_router_input", HintRouterInput)
      .def("save_trace", WithPath<tierline_save_trace>)
      .def("save_hot_set", WithPath<tierline_save_hot_set>)
      .def("warm_start", WithPath<tierline_warm_start>)
      .def("save_timeline", WithPath<tierline_save_timeline>);
}

}  // namespace tierline::api
