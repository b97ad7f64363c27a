// What the stand-in's files share.
#pragma once

#include <mutex>

#include "kernels/random.h"
#include "tests/cuda_stand_in/stand_in.h"

namespace stand_in {

inline constexpr int kPinned = -1;    // In place of a device's number.
inline constexpr int kPageable = -2;  // Likewise.

struct State {
  std::mutex mutex;
  Settings settings;
  tierline::Random random{1};
  Usage usage{};
};
inline State state;
inline thread_local int current_device = 0;
inline thread_local bool in_host_function = false;

// Held by every call of the API.
std::unique_lock<std::mutex> Enter();
inline bool Fails(int64_t& calls_before_failure) { return calls_before_failure-- == 0; }

int OwnerOf(const void* address);
// Makes one GPU's VRAM accessible, or with kPinned none.
void Expose(int device);

}  // namespace stand_in
