#include "kernels/cpu/simd.h"
#include "kernels/gyro_encoder/step.h"

namespace tierline::TIERLINE_ISA {
namespace {

constexpr int kAtOnce = ViterbiStep::kBlocks;

template <int kPoints>
void Advance(const ViterbiStep& step) {
  const int tails = step.tails();
  const int step_bits = step.step_bits;
  const int32_t* before = step.before;
  const auto targets = MakeArray<kAtOnce * kPoints>([&](int i) TIERLINE_LAMBDA {
    return hn::BitCast(
        kI16,
        hn::Set(kI32, LoadAs<int32_t>(reinterpret_cast<const uint8_t*>(step.targets[i / kPoints]),
                                      i % kPoints)));
  });
  for (int tail = 0; tail < tails; tail += kLanes) {
    auto least = MakeArray<kAtOnce>([](int) TIERLINE_LAMBDA { return hn::Set(kI32, INT32_MAX); });
    const FixedPoint* row = step.table + step.TableIndex(tail, 0, 0);
    for (int state = tail; state < ViterbiStep::kStates;
         state += tails, row += kPoints * ViterbiStep::kRun) {
      const auto points = MakeArray<kPoints>([&](int i) TIERLINE_LAMBDA {
        return hn::LoadU(kI16, row[i * ViterbiStep::kRun].data());
      });
      // At least 16 states in a row have the same predecessors.
      const int32_t* paths = before + (state >> step_bits);
      Unrolled<kAtOnce>([&](int block) TIERLINE_LAMBDA {
        Ints cost = hn::Set(kI32, paths[int64_t{block} * tails]);
        Unrolled<kPoints>([&](int i) TIERLINE_LAMBDA {
          cost = AddSquares(points[i] - targets[block * kPoints + i], cost);
        });
        least[block] = hn::Min(least[block], cost);
      });
    }
    Unrolled<kAtOnce>([&](int block) TIERLINE_LAMBDA {
      hn::StoreU(least[block], kI32, step.after + block * tails + tail);
    });
  }
}

}  // namespace

const ViterbiKernel kViterbiKernel = [](const ViterbiStep& step) {
  step.points == 1 ? Advance<1>(step) : Advance<2>(step);
};

}  // namespace tierline::TIERLINE_ISA
