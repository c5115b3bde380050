// Products on the bfloat16 instructions of AVX-512 and Arm. Two neighbours along the inner
// dimension share a 32-bit word, which the tile treats as one float, so a step does twice the work.
#if defined(PROA_BF16_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PROA_BF16_INL_H
#undef PROA_BF16_INL_H
#else
#define PROA_BF16_INL_H
#endif

#include "engine/device/cpu/features.h"
#include "engine/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

struct Bf16Pairs {
  static constexpr int64_t kPerWord = 2;

  // The instructions are in assembly because Highway 1.0 has no target that enables them.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  static constexpr bool kIsCompiled = true;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  static constexpr bool kIsCompiled = true;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm(".arch_extension bf16\nbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
#else
  static constexpr bool kIsCompiled = false;
#endif

  // Tells whether rows of `depth` elements are sequences of words already.
  template <class T>
  static bool are_words(const T* from, int64_t stride, int64_t depth) {
    return hwy::IsSame<T, hwy::bfloat16_t>() && stride % 2 == 0 && depth % 2 == 0 &&
           reinterpret_cast<uintptr_t>(from) % 4 == 0;
  }

  // Each row's elements, in pairs.
  template <class T>
  static void pack_along(const T* from, int64_t from_stride, int64_t rows, int64_t depth, float* to,
                         int64_t to_stride) {
    for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
      auto* halves = reinterpret_cast<hwy::bfloat16_t*>(to);
      for (int64_t k = 0; k < depth; k += kLanes)
        store(load_some(from + k, depth - k), Full(), halves + k);
    }
  }

  // Row k of the panel pairs rows 2k and 2k + 1.
  template <class T>
  static void pack_panel(const T* from, int64_t from_stride, int64_t depth, int64_t width,
                         float* to, int64_t to_stride) {
    const auto rounded = [](const T* at, int64_t count) HWY_ATTR {
      const Vector wide = load_some(at, count);
      if constexpr (hwy::IsSame<T, hwy::bfloat16_t>()) {
        return hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<Full>(), wide));
      } else {
        return bf16_bits(Full(), wide);
      }
    };
    for (int64_t k = 0; k < depth; k += 2, from += 2 * from_stride, to += to_stride) {
      for (int64_t i = 0; i < width; i += kLanes) {
        // The hardware does not foresee short runs that lie far apart.
        __builtin_prefetch(from + 16 * from_stride + i);
        __builtin_prefetch(from + 17 * from_stride + i);
        const auto second = rounded(from + from_stride + i, k + 1 < depth ? width - i : 0);
        const auto both = rounded(from + i, width - i) | hn::ShiftLeft<16>(second);
        hn::StoreU(hn::BitCast(Full(), both), Full(), to + i);
      }
    }
  }

  // The same from a matrix stored by columns.
  template <class T>
  static void pack_panel_transposed(const T* from, int64_t from_stride, int64_t width,
                                    int64_t depth, float* to, int64_t to_stride) {
    if (are_words(from, from_stride, depth)) {
      return pack_transposed(reinterpret_cast<const float*>(from), from_stride / 2, width,
                             depth / 2, to, to_stride);
    }
    constexpr int64_t kWords = 128;
    HWY_ALIGN float words[kLanes * kWords];
    for (int64_t i = 0; i < width; i += kLanes) {
      for (int64_t k = 0; k < depth; k += 2 * kWords) {
        const int64_t rows = std::min(kLanes, width - i);
        const int64_t count = std::min(2 * kWords, depth - k);
        pack_along(from + i * from_stride + k, from_stride, rows, count, words, kWords);
        pack_transposed(words, kWords, rows, (count + 1) / 2, to + k / 2 * to_stride + i,
                        to_stride);
      }
    }
  }

 private:
  // Zeros from `count` on.
  template <class T>
  static HWY_INLINE Vector load_some(const T* from, int64_t count) {
    if (HWY_LIKELY(count >= kLanes)) return load(Full(), from);
    if (count <= 0) return hn::Zero(Full());
    T some[kLanes] = {};
    std::copy_n(from, count, some);
    return load(Full(), some);
  }
};

// Calls action(words) with Bf16Pairs if that is allowed and the processor has it, or else Floats.
template <class Action>
void with_best_words(bool allow_bf16, const Action& action) {
  if constexpr (Bf16Pairs::kIsCompiled) {
    if (allow_bf16 && has_bf16_dots(kLanes)) return action(Bf16Pairs());
  }
  action(Floats());
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
