// Encodes blocks of 128 weights as a Gyro type, by a tail-biting Viterbi search.
#pragma once

#include "kernels/codec.h"
#include "kernels/gyro_encoder/step.h"

namespace tierline {

bool IsGyro(const Codec& codec);

// Too large for a stack. For one thread at a time.
class GyroEncoder {
 public:
  GyroEncoder(const Codec& codec, Isa isa);

  // Takes `count` finite values, a multiple of 128. A block's bytes depend only on its values.
  // Returns false if they are too large for an F16 scale.
  bool Encode(const float* values, int64_t count, uint8_t* blocks);

  struct Layout;

 private:
  static constexpr int kBlocks = ViterbiStep::kBlocks;
  static constexpr int kMostSteps = 64;

  // The nth step of a search that starts at step `first` of the ring.
  ViterbiStep StepAt(int first, int nth);
  // With `closed`, each path leaves from and returns to the state that its block has before
  // `first`.
  void Search(int first, int steps, bool closed);
  void TraceBack(int first, int steps, int block, int tail);
  // A scale of 0 stands for the usual one.
  void SetTargets(int block, const float* values, double scale);
  double BestScale(int block, const float* values) const;
  void Store(int block, double scale, uint8_t* bytes) const;

  const Layout& layout_;
  ViterbiKernel kernel_;
  int tails_;
  std::array<std::array<FixedPoint, 64>, kBlocks> targets_{};
  std::array<std::array<int, kMostSteps>, kBlocks> states_{};  // Of the best paths so far.
  alignas(64) std::array<FixedPoint, size_t{2} * ViterbiStep::kStates> table_{};
  // By step, block and tail. TQK4 needs the most: 33 rows of 2,048 tails.
  alignas(64) std::array<int32_t, size_t{33} * 2048 * kBlocks> costs_{};
};

}  // namespace tierline
