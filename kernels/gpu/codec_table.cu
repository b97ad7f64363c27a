#include "kernels/gpu/codec_table.h"

namespace tierline::gpu {

Kernels AllKernels() {
  Kernels kernels;
  AddVectorKernels(kernels.vectors);
  AddMoveKernels(kernels.vectors);
  for (const auto add :
       {AddGgmlKernels, AddGyroKernels, AddMach2EmbeddingKernels, AddMach2ExpertKernels,
        AddMach2HeadKernels, AddMach2SpineKernels, AddPlainKernels, AddQ4G128Kernels}) {
    add(kernels.codecs);
  }
  return kernels;
}

}  // namespace tierline::gpu
