#include "runtime/gpu/gpu.h"

namespace tierline {

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int /*ordinal*/) {
  return Unsupported("Tierline was built without CUDA; put nvcc 12.8 or later on PATH and rebuild");
}

}  // namespace tierline
