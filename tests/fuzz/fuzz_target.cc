#include "tests/fuzz/fuzz_target.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace tierline {

void Require(bool holds, std::string_view what) {
  if (holds) return;
  absl::FPrintF(stderr, "Broken: %s\n", what);
  std::abort();
}

const char* FileOf(std::string_view bytes) {
  static const int kDescriptor = memfd_create("input", 0);
  static const std::string kPath = absl::StrFormat("/proc/self/fd/%d", kDescriptor);
  Require(ftruncate(kDescriptor, 0) == 0 &&
              pwrite(kDescriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "the input can be written");
  return kPath.c_str();
}

std::string WithLengths(std::string_view marked) {
  std::string input(marked);
  for (size_t at = 0; (at = input.find(kLengthMark, at)) != std::string::npos; at += 8) {
    const uint64_t length = std::min(input.find('\n', at), input.size()) - at - 8;
    std::memcpy(&input[at], &length, sizeof(length));
  }
  return input;
}

}  // namespace tierline

// The seeds go into the corpus, if the last argument is one.
// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  if (!is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : tierline::FuzzSeeds())
    tierline::WriteFile(corpus / absl::StrFormat("seed-%d", number++), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tierline::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
