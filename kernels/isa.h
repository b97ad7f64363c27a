// The instruction sets that kernels are built for, and which of them this CPU runs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tierline {

// Within one processor family, later is faster.
enum class Isa : uint8_t { kScalar, kAvx2, kAvx2Vnni, kAvx512, kNeon, kNeonDot };

inline constexpr std::array kAllIsas = {Isa::kScalar, Isa::kAvx2, Isa::kAvx2Vnni,
                                        Isa::kAvx512, Isa::kNeon, Isa::kNeonDot};

std::string_view IsaName(Isa isa);
std::optional<Isa> ParseIsa(std::string_view name);
bool CpuSupports(Isa isa);
Isa BestIsa();

// One object per instruction set; null where there is none.
template <class T>
using PerIsa = std::array<const T*, kAllIsas.size()>;

template <class T>
const T* ForIsa(const PerIsa<T>& objects, Isa isa) {
  return objects[static_cast<size_t>(isa)];
}

// A file named cpu.cc is compiled once per instruction set, each time into another namespace.
// These name what it defines, from ordinary code.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TIERLINE_DECLARE_IN(isa, type, name) \
  namespace isa {                            \
  extern const type name;                    \
  }
#if defined(__x86_64__)
#define TIERLINE_DECLARE_PER_ISA(type, name)                                            \
  TIERLINE_DECLARE_IN(avx2, type, name)                                                 \
  TIERLINE_DECLARE_IN(avx2_vnni, type, name)                                            \
  TIERLINE_DECLARE_IN(avx512, type, name)                                               \
  inline constexpr PerIsa<type> name##PerIsa = {nullptr, &avx2::name, &avx2_vnni::name, \
                                                &avx512::name}
#else
#define TIERLINE_DECLARE_PER_ISA(type, name)                                   \
  TIERLINE_DECLARE_IN(neon, type, name)                                        \
  TIERLINE_DECLARE_IN(neon_dot, type, name)                                    \
  inline constexpr PerIsa<type> name##PerIsa = {nullptr, nullptr,     nullptr, \
                                                nullptr, &neon::name, &neon_dot::name}
#endif
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tierline
