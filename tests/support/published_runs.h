// Other engines' published runs, each as a machine and a forward pass for the cost model.
#pragma once

#include <filesystem>

#include "placement/catalogue.h"
#include "placement/cost.h"

namespace tierline {

struct PublishedRun {
  // The rows of grades A and B.
  static std::vector<PublishedRun> Read(const std::filesystem::path& csv);

  double Predicted(const Fitted& fitted) const;

  std::string id;
  double decode_tok_s = 0;
  double tokens_per_pass = 1;
  std::optional<GpuSpec> gpu;
  CpuSpec cpu;
  DriveSpec drive;
  double measured_ram_gb_s = 0;  // These take no fitted share.
  double measured_drive_gb_s = 0;
  Pass pass;
};

}  // namespace tierline
