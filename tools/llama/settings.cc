#include "tools/llama/settings.h"

#include <charconv>
#include <iomanip>
#include <sstream>
#include <stdexcept>

#include "io/environment.h"
#include "tools/llama/contract.h"

namespace tierline::llama {
namespace {

template <class T>
void SetNumber(const std::string& key, const std::string& text, T& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0' || number < 0)
    throw std::runtime_error(key + " must be a whole number");
}

}  // namespace

Settings Settings::FromEnvironment() {
  Settings settings;
  std::istringstream words(Environment(kSettingsVariable));
  for (std::string word; words >> std::quoted(word);) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos)
      throw std::runtime_error("TIERLINE must hold words such as ram=11G");
    const std::string key = word.substr(0, equals);
    const std::string value = word.substr(equals + 1);
    if (key == "original") {
      settings.original = value;
    } else if (key == "device") {
      settings.device = value;
    } else if (key == "stats") {
      settings.stats = value;
    } else if (key == "slot-bytes") {
      SetNumber(key, value, settings.slot_bytes);
    } else {
      if (key == "threads") SetNumber(key, value, settings.threads);
      settings.library.emplace_back(key, value);
    }
  }
  return settings;
}

}  // namespace tierline::llama
