#include "kernels/gyro_encoder/encoder.h"

#include <algorithm>
#include <cmath>

#include "kernels/gyro/codec.h"
#include "kernels/numbers.h"

namespace tierline {

struct GyroEncoder::Layout {
  int step_bits;
  int steps;
  int block_bytes;
  int (*lowest_bit)(int step);
  int (*window_byte)(int step, int nth);
};

namespace {

constexpr auto kLayouts = ForGyroLayouts([]<class Of>(Of) {
  return GyroEncoder::Layout{8 * Of::kPayloadBytes / Of::kSteps, Of::kSteps, 2 + Of::kPayloadBytes,
                             Of::LowestBit, Of::WindowByte};
});

// The usual ratio of a block's best scale to its RMS, from the format's reference encoder.
constexpr std::array kGains = {0.833, 0.889, 0.917, 0.946, 0.976, 0.993, 1.016, 1.033};

// At this precision no path through a block costs as much as kForbidden, so no sum overflows.
constexpr double kOne = 512;
constexpr int32_t kForbidden = 1 << 30;
// Paths merge within about this many bits on each side of the seam.
constexpr int kSeamBits = 40;
constexpr double kLargestHalf = 65504;

float ValueOf(int state, int nth) {
  return HalfToFloat(kGyroCodebook[2 * GyroPoints(state)[nth / 2] + nth % 2]);
}

int16_t Fixed(double value) { return static_cast<int16_t>(std::lrint(value * kOne)); }

void AdvanceScalar(const ViterbiStep& step) {
  for (int i = 0; i < ViterbiStep::kBlocks * step.tails(); ++i) {
    step.after[i] = INT32_MAX;
    for (int head = 0; head < 1 << step.step_bits; ++head)
      step.after[i] = std::min(step.after[i], step.Cost(i / step.tails(), i % step.tails(), head));
  }
}

}  // namespace

bool IsGyro(const Codec& codec) { return codec.required_key == kTq2T.required_key; }

GyroEncoder::GyroEncoder(const Codec& codec, Isa isa)
    : layout_(*std::ranges::find(kLayouts, codec.block_bytes, &Layout::block_bytes)),
      kernel_(isa == Isa::kScalar ? AdvanceScalar : *ForIsa(kViterbiKernelPerIsa, isa)),
      tails_(ViterbiStep::kStates >> layout_.step_bits) {
  const ViterbiStep step = StepAt(0, 0);
  for (int state = 0; state < ViterbiStep::kStates; ++state) {
    for (int i = 0; i < 2 * step.points; ++i)
      table_[step.TableIndex(state % tails_, state / tails_, i / 2)][i % 2] =
          Fixed(ValueOf(state, i));
  }
}

ViterbiStep GyroEncoder::StepAt(int first, int nth) {
  int32_t* before = &costs_[nth * kBlocks * tails_];
  ViterbiStep step{layout_.step_bits,        kMostSteps / layout_.steps, table_.data(), {}, before,
                   before + kBlocks * tails_};
  for (int block = 0; block < kBlocks; ++block)
    step.targets[block] = &targets_[block][(first + nth) % layout_.steps * step.points];
  return step;
}

void GyroEncoder::Search(int first, int steps, bool closed) {
  const auto seam = [&](int block) {
    return states_[block][(first + steps - 1) % layout_.steps] % tails_;
  };
  std::fill_n(costs_.begin(), kBlocks * tails_, closed ? kForbidden : 0);
  for (int block = 0; block < kBlocks; ++block) costs_[block * tails_ + seam(block)] = 0;
  for (int nth = 0; nth < steps; ++nth) kernel_(StepAt(first, nth));
  for (int block = 0; block < kBlocks; ++block) {
    const int32_t* ends = StepAt(first, steps - 1).after + block * tails_;
    TraceBack(
        first, steps, block,
        closed ? seam(block) : static_cast<int>(std::min_element(ends, ends + tails_) - ends));
  }
}

void GyroEncoder::TraceBack(int first, int steps, int block, int tail) {
  for (int nth = steps - 1; nth >= 0; --nth) {
    const ViterbiStep step = StepAt(first, nth);
    int head = 0;
    while (step.Cost(block, tail, head) != step.after[block * tails_ + tail]) ++head;
    const int state = head * tails_ + tail;
    states_[block][(first + nth) % layout_.steps] = state;
    tail = state >> layout_.step_bits;
  }
}

void GyroEncoder::SetTargets(int block, const float* values, double scale) {
  double squares = 0;
  for (int i = 0; i < 128; ++i) squares += double{values[i]} * values[i];
  const double rms = std::sqrt(squares / 128);
  scale = scale > 0 ? std::max(scale, rms / 2) : rms * kGains[&layout_ - kLayouts.data()];
  for (int i = 0; i < 128; ++i)
    targets_[block][i / 2][i % 2] = Fixed(scale > 0 ? values[i] / scale : 0);
}

double GyroEncoder::BestScale(int block, const float* values) const {
  const int per_step = 128 / layout_.steps;
  double agreement = 0;
  double squares = 0;
  for (int i = 0; i < 128; ++i) {
    const double coded = ValueOf(states_[block][i / per_step], i % per_step);
    agreement += coded * values[i];
    squares += coded * coded;
  }
  return agreement / squares;
}

void GyroEncoder::Store(int block, double scale, uint8_t* bytes) const {
  std::fill_n(bytes, layout_.block_bytes, 0);
  if (scale == 0) return;
  StoreAs(FloatToHalf(static_cast<float>(scale)), bytes);
  for (int step = 0; step < layout_.steps; ++step) {
    const int bits = states_[block][step] % (1 << layout_.step_bits)
                     << layout_.lowest_bit(step) % 8;
    for (const int nth : {0, 1})
      bytes[2 + layout_.window_byte(step, nth)] |= static_cast<uint8_t>(bits >> 8 * nth);
  }
}

bool GyroEncoder::Encode(const float* values, int64_t count, uint8_t* blocks) {
  const int side = kSeamBits / layout_.step_bits;
  for (int64_t left = count / 128; left > 0; left -= kBlocks) {
    const auto some = static_cast<int>(std::min<int64_t>(kBlocks, left));
    for (int block = 0; block < some; ++block) SetTargets(block, values + 128 * block, 0);
    // A short search with free ends finds where the ring should close.
    Search(layout_.steps - side, 2 * side, false);
    Search(0, layout_.steps, true);
    // Closing it on the far side then mends that seam, with a scale that fits the path.
    for (int block = 0; block < some; ++block)
      SetTargets(block, values + 128 * block, BestScale(block, values + 128 * block));
    Search(layout_.steps / 2, layout_.steps, true);
    for (int block = 0; block < some; ++block, values += 128, blocks += layout_.block_bytes) {
      const double scale = BestScale(block, values);
      if (std::abs(scale) > kLargestHalf) return false;
      Store(block, scale, blocks);
    }
  }
  return true;
}

}  // namespace tierline
