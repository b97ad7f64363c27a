#include "kernels/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace tierline {
namespace {

constexpr std::array<std::string_view, kAllIsas.size()> kNames = {"scalar", "avx2", "avx2-vnni",
                                                                  "avx512", "neon", "neon-dot"};

#if defined(__x86_64__)
bool HasAvx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
}

// Clang before 18 has no name for this feature in __builtin_cpu_supports.
bool HasAvxVnni() {
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & bit_AVXVNNI) != 0;
}

bool HasAvx512() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
         __builtin_cpu_supports("avx512vnni");
}
#endif

}  // namespace

std::string_view IsaName(Isa isa) { return kNames[static_cast<size_t>(isa)]; }

std::optional<Isa> ParseIsa(std::string_view name) {
  for (const Isa isa : kAllIsas) {
    if (IsaName(isa) == name) return isa;
  }
  return std::nullopt;
}

bool CpuSupports(Isa isa) {
  switch (isa) {
#if defined(__x86_64__)
    case Isa::kAvx2:
      return HasAvx2();
    case Isa::kAvx2Vnni:
      return HasAvx2() && HasAvxVnni();
    case Isa::kAvx512:
      return HasAvx2() && HasAvx512();
#else
    case Isa::kNeon:
      return true;
    case Isa::kNeonDot:
      return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
    default:
      return isa == Isa::kScalar;
  }
}

Isa BestIsa() {
  Isa best = Isa::kScalar;
  for (const Isa isa : kAllIsas) {
    if (CpuSupports(isa)) best = isa;
  }
  return best;
}

}  // namespace tierline
