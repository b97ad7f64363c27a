// The budgets and choices that a plan starts from.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "io/names.h"
#include "kernels/product.h"

namespace tierline {

enum class Tier : uint8_t { kVram, kRam, kNvme };
enum class FormChoice : uint8_t { kAuto, kPacked, kUnpacked };

inline std::string_view TierName(Tier tier) {
  return std::array{"vram", "ram", "nvme"}[static_cast<size_t>(tier)];
}

inline std::optional<Tier> ParseTier(std::string_view name) {
  for (const Tier tier : {Tier::kVram, Tier::kRam, Tier::kNvme}) {
    if (name == TierName(tier)) return tier;
  }
  return std::nullopt;
}

// What a search may vary. None of it can make a budget too small.
struct Choices {
  static constexpr int kSteps = 8;
  bool operator==(const Choices&) const = default;

  PerClass<Tier> highest{};  // What does not fit there goes further down.
  // In steps of the room that unpacking the class could take, of what is left by then.
  PerClass<int> unpacked{};
  int chunk_tokens = 64;  // Of a prompt, that the scratch memory should hold.
};

struct PlanRequest {
  int64_t ram_bytes = 0;
  int64_t host_bytes = 0;  // The part of the budget that the host keeps for itself.
  int threads = 1;
  Arithmetic arithmetic;
  FormChoice form = FormChoice::kAuto;
  PerClass<std::optional<Tier>> pinned{};
  std::vector<int64_t> vram_bytes;  // For each GPU. The first is the one that the host computes on.
  int64_t host_vram_bytes = 0;      // Of the first.
  bool reproducible = false;        // No budget may change which processor runs a class.
  int64_t kv_ram_bytes = 0;
  int64_t kv_vram_bytes = 0;  // Of the first GPU.
  int64_t trace_tokens = 0;
  int64_t timeline_events = 0;
  Choices choices;
};

// Dense classes in the order in which they get memory. Each is read whole by every token, so the
// small ones go first: leaving them out would cost the most reads or hand-offs per byte.
inline constexpr std::array kDenseOrder = {WeightClass::kSmall, WeightClass::kRouter,
                                           WeightClass::kMixer, WeightClass::kSpine,
                                           WeightClass::kHead,  WeightClass::kEmbedding};

// An operation takes at most this many (token, expert) pairs or table rows at once.
inline constexpr int64_t kMaxChunkItems = 1 << 15;

}  // namespace tierline
