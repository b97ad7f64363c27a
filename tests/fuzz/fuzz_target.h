// What each fuzz target defines, and the helpers that they share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tests/runtime/host.h"

namespace tierline {

// Valid inputs to start from.
std::vector<std::string> FuzzSeeds();
void Fuzz(std::string_view input);

// Ends the run, so that libFuzzer keeps the input.
void Require(bool holds, std::string_view what);

// The path of a file in memory that holds these bytes until the next call.
const char* FileOf(std::string_view bytes);

// A safetensors header's length changes with nearly every mutation. So an input may have this in
// its place, which WithLengths replaces by the length of the rest of its line.
inline constexpr const char* kLengthMark = "LENGTH__";
std::string WithLengths(std::string_view marked);

}  // namespace tierline
