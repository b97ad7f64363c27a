// Keeps a JSON file of a model's counters current, for other programs to read while it runs.
#pragma once

#include <filesystem>
#include <thread>

#include "tierline/tierline.h"

namespace tierline::llama {

// The file is replaced whole twice a second, and once more when the thread is stopped.
std::jthread WriteStats(const tierline_model* model, const std::filesystem::path& path);

}  // namespace tierline::llama
