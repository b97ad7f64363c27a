#include "kernels/cpu/row_kernel.h"
#include "kernels/q4g128/codec.h"

namespace tierline::TIERLINE_ISA {
namespace {

// Two groups a block, so that an activation scale covers 16 columns and not 32.
struct Decoder : RowDecoder {
  static constexpr int kVectors = 4;
  static constexpr int kGroups = 2;
  static constexpr int kBlockBytes = 64;
  static constexpr int kScaleBytes = 4;
  static constexpr int kMaxCode = 15;
  static constexpr int kZero = 7;

  template <int kGroup>
  TIERLINE_INLINE Group<4> Get() const {
    Group<4> group{{}, scales.SpreadFloat(0)};
    Unrolled<2>([&](size_t half) TIERLINE_LAMBDA {
      const Bytes nibbles = codes.Load(32 * kGroup + 16 * static_cast<int>(half));
      const Bytes even = BitField<0>(nibbles, 15);
      const Bytes odd = BitField<4>(nibbles, 15);
      group.codes[2 * half] = hn::InterleaveLower(kU8, even, odd);
      group.codes[2 * half + 1] = hn::InterleaveUpper(kU8, even, odd);
    });
    return group;
  }
};

}  // namespace

constexpr CpuKernel kQ4G128Kernel = RowKernel<Decoder>();

}  // namespace tierline::TIERLINE_ISA
