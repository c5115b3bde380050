// The instructions that multiply bytes four at a time and sum them into 32-bit lanes. They are in
// assembly because Highway 1.0 has no target that enables their intrinsics.
#if defined(PROA_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PROA_DOTS_INL_H
#undef PROA_DOTS_INL_H
#else
#define PROA_DOTS_INL_H
#endif

#include "engine/device/cpu/features.h"
#include "engine/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

using Ints = hn::RebindToSigned<Full>;
using Quads = hn::Vec<Ints>;

// Each form adds two steps at once: a0 . b0 + a1 . b1. The bytes of b are signed.
struct PortableDots {
  static constexpr int kRows = 2;      // Of a tile.
  static constexpr int32_t kBias = 0;  // The bytes of a are unsigned if this was added to them.
  static constexpr bool kSumsShorts = false;

  static HWY_INLINE Quads add(Quads a0, Quads b0, Quads a1, Quads b1, Quads sum) {
    const auto dot = [](Quads a, Quads b) HWY_ATTR {
      return byte<0>(a) * byte<0>(b) + byte<1>(a) * byte<1>(b) + byte<2>(a) * byte<2>(b) +
             byte<3>(a) * byte<3>(b);
    };
    return sum + dot(a0, b0) + dot(a1, b1);
  }

 private:
  template <int Index>
  static HWY_INLINE Quads byte(Quads quads) {
    return hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * Index>(quads));
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// Without VNNI, products are summed in 16 bits before they are widened. Bytes 0 and 1 of both steps
// share a sum, as do bytes 2 and 3, so the positive bytes of b among each such four must add up to
// at most 128, and the negative ones too. That costs b almost a bit, and is 1.6 times as fast as
// widening first.
struct ShortDots {
  static constexpr int kRows = 4;
  static constexpr int32_t kBias = 128;
  static constexpr bool kSumsShorts = true;

  static HWY_INLINE Quads add(Quads a0, Quads b0, Quads a1, Quads b1, Quads sum) {
    Quads first;
    Quads second;
    asm("vpmaddubsw %4, %3, %1; vpmaddubsw %6, %5, %2; vpaddw %2, %1, %1;"
        "vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(first.raw), "=&v"(second.raw)
        : "v"(a0.raw), "v"(b0.raw), "v"(a1.raw), "vm"(b1.raw), "v"(hn::Set(Ints(), 0x10001).raw));
    return sum;
  }
};
#endif

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
// VNNI on x86, and the dot product extension on Arm.
struct NativeDots {
  static constexpr int kRows = 5;
  static constexpr int32_t kBias = HWY_ARCH_X86 ? 128 : 0;
  static constexpr bool kSumsShorts = false;

  static bool is_available() { return has_byte_dots(kLanes); }

  static HWY_INLINE Quads add(Quads a0, Quads b0, Quads a1, Quads b1, Quads sum) {
    return step(a1, b1, step(a0, b0, sum));
  }

  static HWY_INLINE Quads step(Quads a, Quads b, Quads sum) {
#if HWY_ARCH_ARM_A64
    asm(".arch armv8.6-a\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
#elif HWY_TARGET <= HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "vm"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "xm"(b.raw));
#endif
    return sum;
  }
};
#endif

// Calls action(form) with the fastest form that this processor has.
template <class Action>
void with_best_dots(const Action& action) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  NativeDots::is_available() ? action(NativeDots()) : action(ShortDots());
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  NativeDots::is_available() ? action(NativeDots()) : action(PortableDots());
#else
  action(PortableDots());
#endif
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
