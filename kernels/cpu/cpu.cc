// VectorOps for one instruction set.
#include <cmath>

#include "kernels/cpu/simd.h"
#include "kernels/vector_ops.h"
// After highway.h, which it needs.
#include <hwy/contrib/math/math-inl.h>

namespace tierline::TIERLINE_ISA {
namespace {

// Calls body(tag, index) on whole vectors, then on the rest one at a time.
template <class Body>
TIERLINE_INLINE void ForEachVector(int64_t size, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(kFloat, i);
  for (; i < size; ++i) body(hn::CappedTag<float, 1>(), i);
}

TIERLINE_INLINE Floats LoadScales(const Rotation& rotation, int64_t i) {
  return rotation.half_scales ? LoadWidened<hwy::float16_t>(kFloat, rotation.scales + 2 * i)
                              : LoadBytesAs(kFloat, rotation.scales + 4 * i);
}

// The butterflies whose two sides lie in one vector.
TIERLINE_INLINE Floats LaneButterflies(Floats values) {
  Unrolled<std::countr_zero(unsigned{kLanes})>([&](auto stage) TIERLINE_LAMBDA {
    constexpr int kDistance = 1 << stage;
    const Ints lane = hn::Iota(kI32, 0);
    const Ints distance = hn::Set(kI32, kDistance);
    const Floats sign = hn::BitCast(kFloat, hn::ShiftLeft<31 - stage>(lane & distance));
    Floats partner;
    if constexpr (kDistance == 1) {
      partner = hn::Shuffle2301(values);
    } else if constexpr (kDistance == 2) {
      partner = hn::Shuffle1032(values);
    } else if constexpr (kDistance == 4) {
      partner = hn::SwapAdjacentBlocks(values);
    } else {
      partner = hn::ConcatLowerUpper(kFloat, values, values);
    }
    values = hn::MulAdd(values, hn::Set(kFloat, 1) | sign, partner);
  });
  return values;
}

// log2(kWays) stages of butterflies in one pass over memory.
template <int kWays>
void VectorButterflies(float* values, int64_t size, int64_t distance) {
  for (int64_t start = 0; start < size; start += kWays * distance) {
    for (int64_t i = start; i < start + distance; i += kLanes) {
      std::array<Floats, kWays> v;
      Unrolled<kWays>([&](int k)
                          TIERLINE_LAMBDA { v[k] = hn::LoadU(kFloat, values + i + k * distance); });
      Unrolled<std::countr_zero(unsigned{kWays})>([&](int stage) TIERLINE_LAMBDA {
        Unrolled<kWays>([&](int k) TIERLINE_LAMBDA {
          const int partner = k | 1 << stage;
          if (partner == k) return;
          const Floats low = v[k];
          v[k] = low + v[partner];
          v[partner] = low - v[partner];
        });
      });
      Unrolled<kWays>([&](int k)
                          TIERLINE_LAMBDA { hn::StoreU(v[k], kFloat, values + i + k * distance); });
    }
  }
}

template <Hadamard kFamily, int kRadix>
void MixRuns(int64_t run, float* block) {
  for (int64_t k = 0; k < run; k += kLanes) {
    // Sums and differences of neighbouring runs halve the additions.
    std::array<std::array<Floats, 2>, kRadix / 2> pairs;
    Unrolled<kRadix / 2>([&](int64_t j) TIERLINE_LAMBDA {
      const auto even = hn::LoadU(kFloat, block + 2 * j * run + k);
      const auto odd = hn::LoadU(kFloat, block + (2 * j + 1) * run + k);
      pairs[j] = {even + odd, even - odd};
    });
    Unrolled<kRadix>([&](auto i) TIERLINE_LAMBDA {
      Floats sum = hn::Zero(kFloat);
      Unrolled<kRadix / 2>([&](auto j) TIERLINE_LAMBDA {
        constexpr int kEven = HadamardSign(kFamily, kRadix, decltype(i)::value, 2 * j);
        constexpr int kOdd = HadamardSign(kFamily, kRadix, decltype(i)::value, 2 * j + 1);
        const auto term = pairs[j][kEven == kOdd ? 0 : 1];
        sum = kEven > 0 ? sum + term : sum - term;
      });
      hn::StoreU(sum, kFloat, block + i * run + k);
    });
  }
}

template <int kRadix>
void MixRunsOf(Hadamard family, int64_t run, float* block) {
  if (family == Hadamard::kSymmetric) {
    MixRuns<Hadamard::kSymmetric, kRadix>(run, block);
  } else if (family == Hadamard::kSkew) {
    MixRuns<Hadamard::kSkew, kRadix>(run, block);
  } else {
    MixRuns<Hadamard::kSkewTransposed, kRadix>(run, block);
  }
}

void Rotate(const Rotation& rotation, Side side, const float* in, int64_t size, float* out) {
  const int64_t block = rotation.block;
  const int radix = HadamardRadix(block);
  const int64_t run = block / radix;
  if (run < kLanes) return RotateScalar(rotation, side, in, size, out);

  for (int64_t i = 0; i < size; i += kLanes) {
    Floats values = hn::LoadU(kFloat, in + i);
    if (side == Side::kInput) values *= LoadScales(rotation, i);
    hn::StoreU(LaneButterflies(values), kFloat, out + i);
  }
  int64_t distance = kLanes;
  for (; 8 * distance <= run; distance *= 8) VectorButterflies<8>(out, size, distance);
  if (4 * distance == run) VectorButterflies<4>(out, size, distance);
  if (2 * distance == run) VectorButterflies<2>(out, size, distance);

  for (int64_t i = 0; radix > 1 && i < size; i += block) {
    (radix == 12 ? MixRunsOf<12> : MixRunsOf<20>)(rotation.family, run, out + i);
  }
  const Floats norm =
      hn::Set(kFloat, static_cast<float>(1 / std::sqrt(static_cast<double>(block))));
  for (int64_t i = 0; i < size; i += kLanes) {
    Floats values = hn::LoadU(kFloat, out + i) * norm;
    if (side == Side::kOutput) values *= LoadScales(rotation, i);
    hn::StoreU(values, kFloat, out + i);
  }
}

void SwiGlu(float* gate, const float* up, int64_t size) {
  ForEachVector(size, [&](auto tag, int64_t i) TIERLINE_LAMBDA {
    const auto x = hn::LoadU(tag, gate + i);
    // The exponential of a large positive argument would overflow.
    const auto decay = hn::Exp(tag, hn::Neg(hn::Abs(x)));
    const auto one = hn::Set(tag, 1);
    const auto sigmoid = hn::IfThenElse(x < hn::Zero(tag), decay, one) / (one + decay);
    hn::StoreU(x * sigmoid * hn::LoadU(tag, up + i), tag, gate + i);
  });
}

void AddScaled(const float* values, float factor, int64_t size, float* sum) {
  ForEachVector(size, [&](auto tag, int64_t i) TIERLINE_LAMBDA {
    const auto scaled =
        hn::MulAdd(hn::LoadU(tag, values + i), hn::Set(tag, factor), hn::LoadU(tag, sum + i));
    hn::StoreU(scaled, tag, sum + i);
  });
}

uint64_t Checksum(const uint8_t* bytes, int64_t size) {
  const hn::ScalableTag<uint64_t> tag;
  auto sum = hn::Zero(tag);
  const int64_t spacing = size / kStreams / kBytes * kBytes;
  for (int64_t i = 0; i < spacing; i += kBytes) {
    Unrolled<kStreams>(
        [&](int stream) TIERLINE_LAMBDA { sum += LoadBytesAs(tag, bytes + i + stream * spacing); });
  }
  return hn::GetLane(hn::SumOfLanes(tag, sum));
}

}  // namespace

constexpr VectorOps kVectorOps{Rotate, SwiGlu, AddScaled, Checksum};

}  // namespace tierline::TIERLINE_ISA
