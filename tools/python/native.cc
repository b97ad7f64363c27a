// The C API for Python. tierline/__init__.py shapes and allocates the arrays.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <stdexcept>

#include "tierline/tierline.hpp"

namespace tierline::api {
namespace {

namespace nb = nanobind;

template <class T, size_t kDims>
using Array = nb::ndarray<T, nb::ndim<kDims>, nb::c_contig, nb::device::cpu>;

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void Check(const Error& error) {
  if (error == nullptr) return;
  const char* message = tierline_error_message(error.get());
  if (tierline_error_code(error.get()) == TIERLINE_BAD_ARGUMENT) throw nb::value_error(message);
  throw Failure(message);
}

void Require(bool holds, const char* message) {
  if (!holds) throw nb::value_error(message);
}

template <class T>
int64_t Dim(const T& array, size_t index) {
  return static_cast<int64_t>(array.shape(index));
}

// Text from a model file need not be valid UTF-8.
nb::object Text(const char* text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "backslashreplace"));
}

class Handle {
 public:
  Handle(const std::string& path, const Settings& settings) {
    Model opened;
    Check([&] {
      const nb::gil_scoped_release unlocked;
      return Open(path, settings, opened);
    }());
    model_ = std::move(opened);
  }

  void Close() { model_.reset(); }

  nb::dict Describe() const {
    const tierline_model_info& info = *tierline_describe(Get().get());
    nb::dict facts;
    facts["architecture"] = Text(info.architecture);
    facts["io_method"] = info.io_method;
    facts["isa"] = info.isa;
    facts["threads"] = info.threads;
    facts["layers"] = info.layers;
    facts["experts_used"] = info.experts_used;
    facts["rows_per_token"] = info.rows_per_token;
    facts["ram_budget"] = info.ram_budget;
    facts["ram_planned"] = info.ram_planned;
    facts["cache_bytes"] = info.cache_bytes;
    facts["gpus"] = info.gpus;
    facts["vram_budget"] = info.vram_budget;
    facts["vram_planned"] = info.vram_planned;
    return facts;
  }

  nb::list Weights() const {
    nb::list weights;
    for (int32_t id = 0; id < tierline_describe(Get().get())->weights; ++id)
      weights.append(Weight(id));
    return weights;
  }

  nb::object Table() const {
    const int32_t id = tierline_describe(Get().get())->table;
    return id >= 0 ? nb::object(Weight(id)) : nb::none();
  }

  nb::tuple Weight(int32_t id) const {
    const tierline_weight_info* w = tierline_describe_weight(Get().get(), id);
    return nb::make_tuple(id, Text(w->name), w->type, tierline_class_name(w->weight_class),
                          w->layer, w->count, w->rows, w->cols, w->bytes);
  }

  nb::dict Counts() const {
    nb::dict classes;
    for (int32_t kind = 0; kind < TIERLINE_KV; ++kind) {
      nb::list counts;
      for (int32_t counter = 0; counter <= TIERLINE_WRITTEN_BYTES; ++counter) {
        counts.append(tierline_count(Get().get(), kind, counter));
      }
      classes[tierline_class_name(kind)] = counts;
    }
    return classes;
  }

  void Matmul(const std::vector<std::pair<int32_t, Array<float, 2>>>& outputs,
              const Array<const float, 2>& x) const {
    std::vector<tierline_product> products;
    for (const auto& [weight, y] : outputs) {
      Require(Dim(y, 0) == Dim(x, 0), "each output needs one row per token");
      products.push_back({weight, Dim(y, 1), y.data()});
    }
    Call(tierline_matmul, products.data(), static_cast<int32_t>(products.size()), x.data(),
         Dim(x, 0), Dim(x, 1));
  }

  void Experts(int32_t layer, const Array<const float, 2>& x,
               const Array<const int32_t, 2>& experts,
               const std::optional<Array<const float, 2>>& weights,
               const Array<float, 1>& y) const {
    Require(Dim(experts, 0) == Dim(x, 0), "experts needs one row per token");
    Require(!weights || (Dim(*weights, 0) == Dim(x, 0) && Dim(*weights, 1) == Dim(experts, 1)),
            "weights needs the shape of experts");
    Require(y.size() == x.size() * (weights ? 1 : experts.shape(1)),
            "the output has the wrong size");
    Call(tierline_experts, layer, x.data(), Dim(x, 0), Dim(x, 1), experts.data(),
         weights ? weights->data() : nullptr, static_cast<int32_t>(Dim(experts, 1)), y.data());
  }

  void Rows(int32_t weight, const Array<const int64_t, 1>& rows, const Array<float, 2>& y) const {
    const tierline_weight_info* info = tierline_describe_weight(Get().get(), weight);
    Require(info != nullptr && Dim(y, 0) == Dim(rows, 0) && Dim(y, 1) == info->cols,
            "the output has the wrong shape");
    Call(tierline_rows, weight, rows.data(), Dim(rows, 0), y.data());
  }

  void PrefetchRows(int32_t weight, const Array<const int64_t, 1>& rows) const {
    Call(tierline_prefetch_rows, weight, rows.data(), Dim(rows, 0));
  }

  void HintRouterInput(int32_t layer, const Array<const float, 2>& x) const {
    Call(tierline_hint_router_input, layer, x.data(), Dim(x, 0), Dim(x, 1));
  }

  template <auto kFunction>
  void WithPath(const std::string& path) const {
    Call(kFunction, path.c_str());
  }

  void NGramRows(const Array<const int32_t, 1>& tokens, const Array<int64_t, 2>& rows) const {
    Require(Dim(rows, 1) == tierline_describe(Get().get())->rows_per_token,
            "the output has the wrong shape");
    Call(tierline_ngram_rows, tokens.data(), Dim(tokens, 0) - Dim(rows, 0), Dim(rows, 0),
         rows.data());
  }

 private:
  // A copy keeps the model open for a call that another thread's close overtakes.
  std::shared_ptr<tierline_model> Get() const {
    Require(model_ != nullptr, "the model is closed");
    return model_;
  }

  template <class Function, class... Args>
  void Call(Function function, Args... args) const {
    const auto model = Get();
    Check([&] {
      const nb::gil_scoped_release unlocked;
      return Error(function(model.get(), args...));
    }());
  }

  std::shared_ptr<tierline_model> model_;
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's signature.
NB_MODULE(_native, module) {
  module.attr("version") = tierline_version();
  const nb::exception<Failure> error(module, "Error", PyExc_RuntimeError);
  nb::class_<Handle>(module, "Handle")
      .def(nb::init<const std::string&, const Settings&>())
      .def("close", &Handle::Close)
      .def("describe", &Handle::Describe)
      .def("weights", &Handle::Weights)
      .def("table", &Handle::Table)
      .def("counts", &Handle::Counts)
      .def("matmul", &Handle::Matmul)
      .def("experts", &Handle::Experts, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("rows", &Handle::Rows)
      .def("prefetch_rows", &Handle::PrefetchRows)
      .def("hint_router_input", &Handle::HintRouterInput)
      .def("save_trace", &Handle::WithPath<tierline_save_trace>)
      .def("save_hot_set", &Handle::WithPath<tierline_save_hot_set>)
      .def("warm_start", &Handle::WithPath<tierline_warm_start>)
      .def("save_timeline", &Handle::WithPath<tierline_save_timeline>)
      .def("ngram_rows", &Handle::NGramRows);
}

}  // namespace tierline::api
