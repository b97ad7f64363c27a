// What the C API's opaque handles are.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/lease.h"
#include "runtime/model.h"
#include "runtime/slots.h"
#include "tierline/tierline.h"

struct tierline_error {
  tierline_code code;
  std::string message;
};

struct tierline_options {
  tierline::Options options;
};

struct tierline_model {
  explicit tierline_model(std::shared_ptr<tierline::Model> opened);

  std::shared_ptr<tierline::Model> model;
  std::string architecture;
  tierline_model_info info{};
  std::vector<tierline_weight_info> weights;
};

struct tierline_slots {
  tierline::Slots slots;
};

struct tierline_lease {
  tierline::Lease lease;
};
