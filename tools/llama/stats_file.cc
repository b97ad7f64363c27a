#include "tools/llama/stats_file.h"

#include <condition_variable>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

namespace tierline::llama {
namespace {

bool Write(const tierline_model* model, const std::filesystem::path& path) {
  const tierline_model_info& info = *tierline_describe(model);
  nlohmann::ordered_json json = {{"format", "tierline-stats"},
                                 {"ram_budget_bytes", info.ram_budget},
                                 {"planned_bytes", info.ram_planned},
                                 {"cache_bytes", info.cache_bytes},
                                 {"vram_cache_bytes", info.vram_cache_bytes}};
  for (int32_t kind = 0; kind < TIERLINE_KV; ++kind) {
    for (int32_t counter = 0; tierline_counter_name(counter) != nullptr; ++counter)
      json["classes"][tierline_class_name(kind)][tierline_counter_name(counter)] =
          tierline_count(model, kind, counter);
  }
  const std::filesystem::path next = path.string() + ".tierline-next";
  std::error_code error;
  if (!(std::ofstream(next) << json.dump(1) << '\n' << std::flush)) return false;
  std::filesystem::rename(next, path, error);
  return !error;
}

}  // namespace

std::jthread WriteStats(const tierline_model* model, const std::filesystem::path& path) {
  if (!Write(model, path)) throw std::runtime_error("cannot write statistics to " + path.string());
  return std::jthread([model, path](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      stopped.wait_for(lock, stop, std::chrono::milliseconds(500), [] { return false; });
      Write(model, path);
    }
  });
}

}  // namespace tierline::llama
