// As much of the CUDA driver's interface as Tierline uses.
#pragma once

#include <cuda_runtime_api.h>

using CUresult = cudaError_t;
using CUdeviceptr = uintptr_t;
inline constexpr CUresult CUDA_SUCCESS = cudaSuccess;
inline constexpr int CU_STREAM_MEM_OP_WAIT_VALUE_32 = 1;
inline constexpr int CU_STREAM_MEM_OP_WRITE_VALUE_32 = 2;
inline constexpr int CU_STREAM_WAIT_VALUE_EQ = 1;

union CUstreamBatchMemOpParams {
  struct Word {
    int operation;
    CUdeviceptr address;
    uint32_t value;
    int flags;
  } waitValue, writeValue;
};

CUresult cuStreamBatchMemOp(cudaStream_t stream, unsigned count,
                            CUstreamBatchMemOpParams* operations, unsigned flags);
