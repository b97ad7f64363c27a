// What each .cu file adds to AllKernels.
#pragma once

#include "kernels/gpu/kernels.h"

namespace tierline::gpu {

void AddVectorKernels(VectorKernels& kernels);
void AddMoveKernels(VectorKernels& kernels);

void AddGgmlKernels(CodecTable& table);
void AddGyroKernels(CodecTable& table);
void AddMach2EmbeddingKernels(CodecTable& table);
void AddMach2ExpertKernels(CodecTable& table);
void AddMach2HeadKernels(CodecTable& table);
void AddMach2SpineKernels(CodecTable& table);
void AddPlainKernels(CodecTable& table);
void AddQ4G128Kernels(CodecTable& table);

}  // namespace tierline::gpu
