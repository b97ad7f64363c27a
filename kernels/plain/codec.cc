#include "kernels/plain/codec.h"

#include "kernels/numbers.h"
#include "kernels/random.h"

namespace tierline {
namespace {

template <float (*kLoad)(const uint8_t*, int64_t)>
void DecodeRow(const Matrix& matrix, int64_t row, float* out) {
  const uint8_t* values = RowData(matrix, 0, row);
  for (int64_t col = 0; col < matrix.shape.cols; ++col) out[col] = kLoad(values, col);
}

template <Number kNumber>
void SettleValues(int /*part*/, float size, std::span<uint8_t> bytes) {
  Settle(bytes, {kNumber, kNumber == Number::kFloat ? 4 : 2, size, true, 1});
}

}  // namespace

const Codec kF32{.name = "F32",
                 .gguf_type = 0,
                 .block_bytes = 4,
                 .decode_row = DecodeRow<LoadAs<float>>,
                 .kernel = KernelFrom<kF32KernelPerIsa>,
                 .on_gpu = true,
                 .settle = SettleValues<Number::kFloat>};
const Codec kF16{.name = "F16",
                 .gguf_type = 1,
                 .block_bytes = 2,
                 .decode_row = DecodeRow<LoadHalf>,
                 .kernel = KernelFrom<kF16KernelPerIsa>,
                 .on_gpu = true,
                 .settle = SettleValues<Number::kHalf>};
const Codec kBf16{.name = "BF16",
                  .gguf_type = 30,
                  .block_bytes = 2,
                  .decode_row = DecodeRow<LoadBf16>,
                  .kernel = KernelFrom<kBf16KernelPerIsa>,
                  .on_gpu = true,
                  .settle = SettleValues<Number::kBrainHalf>};

}  // namespace tierline
