// Environment variables. Only the command reads them; the library never does.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace tierline {

inline std::string Environment(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' ? value : otherwise;
}

inline std::filesystem::path CacheFolder() {
  return Environment("XDG_CACHE_HOME", Environment("HOME") + "/.cache");
}

}  // namespace tierline
