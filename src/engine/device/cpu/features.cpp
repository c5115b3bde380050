#include "engine/device/cpu/features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace proa::cpu_kernels {

#if defined(__x86_64__)

bool has_byte_dots(int lanes) {
  static const bool has_avx_vnni = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;  // NOLINT(readability-isolate-declaration)
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
  }();
  return lanes == 16 ? __builtin_cpu_supports("avx512vnni") != 0 : lanes == 8 && has_avx_vnni;
}

bool has_bf16_dots(int lanes) {
  return lanes == 16 && __builtin_cpu_supports("avx512bf16") != 0;
}

bool are_bf16_dots_fast() {
  return __builtin_cpu_is("amd") != 0;
}

#elif defined(__aarch64__)

bool has_byte_dots(int lanes) {
  return lanes == 4 && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}

bool has_bf16_dots(int lanes) {
  return lanes == 4 && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
}

bool are_bf16_dots_fast() {
  return true;
}

#else

bool has_byte_dots(int /*lanes*/) {
  return false;
}

bool has_bf16_dots(int /*lanes*/) {
  return false;
}

bool are_bf16_dots_fast() {
  return false;
}

#endif

}  // namespace proa::cpu_kernels
