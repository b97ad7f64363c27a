#include "tools/python/binding.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's signature.
NB_MODULE(_native, module) {
  namespace api = tierline::api;
  module.attr("version") = tierline_version();
  const nanobind::exception<api::Failure> error(module, "Error", PyExc_RuntimeError);
  api::BindModel(module);
  api::BindLeases(module);
  api::BindKv(module);
}
