// Makes all of a codec's kernels from its decoder.
#pragma once

#include "kernels/gpu/codec_table.h"
#include "kernels/gpu/row_kernel.h"
#include "kernels/gpu/tile_kernel.h"

namespace tierline::gpu {

template <class D>
__global__ void __launch_bounds__(kThreads, 2) GatherRows(const __grid_constant__ Gather call) {
  const Operand& operand = call.operand;
  const uint32_t group = blockIdx.x * kThreads + threadIdx.x;
  if (static_cast<int>(group) >= GroupsOf(operand.cols)) return;
  const int64_t row = __ldg(call.rows + BlockY());
  Floats values = FloatsFrom([](int) { return __uint_as_float(~0U); });
  if (row >= 0 && row < operand.rows) {
    values = ExactWeights(
        MakeDecoder<D, false>(operand, operand.placed, nullptr),
        {static_cast<uint32_t>(row), group / D::kBlockGroups, group % D::kBlockGroups});
  } else {
    call.alarms->bad_id = 1;
  }
  float* y = operand.y + int64_t{BlockY()} * operand.cols;
#pragma unroll
  for (int i = 0; i < kGroupCols; ++i) {
    const float4 quad = values[i / 4];
    const int col = group * kGroupCols + i;
    if (col < operand.cols) y[col] = std::array{quad.x, quad.y, quad.z, quad.w}[i % 4];
  }
}

template <class D, class Form, int kItems>
Kernel RowKernel() {
  return {HandleOf(MultiplyRows<D, Form, kItems>), sizeof(RowMemory<D, kItems>)};
}

template <class D, class Form>
FormKernels FastKernels() {
  return {RowKernel<D, Form, 1>(),
          RowKernel<D, Form, kRowKernelItems>(),
          {HandleOf(MultiplyTiles<D, Form>), sizeof(TileMemory<D, Form>)}};
}

// `Others` are further variants of the decoder.
template <class D, class... Others>
CodecKernels KernelsOf() {
  CodecKernels kernels{.least_lanes = D::kBlockGroups,
                       .most_lanes = kThreads / D::kRowsInTile,
                       .gather = {HandleOf(GatherRows<D>)},
                       .variant = D::Variant,
                       .tables = D::Tables};
  if constexpr (requires { &D::Integers; }) {
    kernels.integers = {FastKernels<D, IntegerForm>(), FastKernels<Others, IntegerForm>()...};
    // One kernel serves the exact mode, which is for checking.
    kernels.floats.few = RowKernel<D, FloatForm, kRowKernelItems>();
  } else {
    kernels.floats = FastKernels<D, FloatForm>();
  }
  return kernels;
}

}  // namespace tierline::gpu
