#include "engine/device/cpu/features.h"

#include <array>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace proa::cpu_kernels {

#if defined(__x86_64__)

namespace {

// The registers EAX to EDX of CPUID's leaf of extended features.
std::array<unsigned, 4> extended_features(unsigned subleaf) {
  std::array<unsigned, 4> bits{};
  auto& [eax, ebx, ecx, edx] = bits;
  __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx);
  return bits;
}

}  // namespace

bool has_byte_dots(int lanes) {
  static const bool has_avx_vnni = (extended_features(1)[0] & (1U << 4)) != 0;
  return lanes == 16 ? __builtin_cpu_supports("avx512vnni") != 0 : lanes == 8 && has_avx_vnni;
}

bool has_bf16_dots(int lanes) {
  return lanes == 16 && __builtin_cpu_supports("avx512bf16") != 0 && __builtin_cpu_is("amd") != 0;
}

bool has_amx() {
  return (extended_features(0)[3] & (1U << 22)) != 0;
}

#elif defined(__aarch64__)

bool has_byte_dots(int lanes) {
  return lanes == 4 && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}

bool has_bf16_dots(int lanes) {
  return lanes == 4 && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
}

bool has_amx() {
  return false;
}

#else

bool has_byte_dots(int /*lanes*/) {
  return false;
}

bool has_bf16_dots(int /*lanes*/) {
  return false;
}

bool has_amx() {
  return false;
}

#endif

}  // namespace proa::cpu_kernels
