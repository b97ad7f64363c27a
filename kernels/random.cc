#include "kernels/random.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "kernels/numbers.h"

namespace tierline {

float Random::Bell() {
  const uint64_t bits = Next();
  const uint64_t sum =
      (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
  return (static_cast<float>(sum) * 0x1p-16F - 2) * std::numbers::sqrt3_v<float>;
}

void Random::Fill(std::span<uint8_t> bytes) {
  Random local = *this;  // Stores to `bytes` could alias a member.
  size_t i = 0;
  for (; i + 8 <= bytes.size(); i += 8) StoreAs(local.Next(), &bytes[i]);
  for (; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(local.Next());
  *this = local;
}

void FillRandomPart(const Codec& codec, const Shape& shape, int part, Random& random,
                    uint8_t* out) {
  const std::span bytes(out, codec.PartBytes(part, shape));
  random.Fill(bytes);
  if (codec.settle != nullptr)
    codec.settle(part, 1 / std::sqrt(static_cast<float>(shape.cols)), bytes);
}

void Settle(std::span<uint8_t> bytes, const Settled& how) {
  const Settled local = how;
  for (size_t i = 0; i < bytes.size(); i += local.stride) {
    const auto bits = LoadAs<int16_t>(&bytes[i]);
    const auto sign = static_cast<float>(local.is_signed ? 1 - 2 * (bits & 1) : 1);
    const float value =
        sign * local.size * (1 + local.spread * 0x1p-15F * static_cast<float>(bits));
    if (local.number == Number::kFloat) {
      StoreAs(value, &bytes[i]);
    } else if (local.number == Number::kHalf) {
      StoreAs(FloatToHalf(value), &bytes[i]);
    } else {
      StoreAs(static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16), &bytes[i]);
    }
  }
}

}  // namespace tierline
