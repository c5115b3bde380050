// Arithmetic on vectors whose lanes are real and imaginary parts in turn, which needs at least two
// lanes. Highway includes this file once for each instruction set.
#if defined(PROA_COMPLEX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PROA_COMPLEX_INL_H
#undef PROA_COMPLEX_INL_H
#else
#define PROA_COMPLEX_INL_H
#endif

#include <complex>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

// The library's product spends most of its time on infinities.
template <class R>
HWY_INLINE std::complex<R> complex_product(std::complex<R> a, std::complex<R> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

#if HWY_TARGET != HWY_SCALAR
template <class R>
HWY_INLINE auto load_complex(const std::complex<R>* from) {
  return hn::LoadU(hn::ScalableTag<R>(), reinterpret_cast<const R*>(from));
}

template <class D, class V>
HWY_INLINE V complex_product(D d, V a, V b) {
  const V crossed = hn::Reverse2(d, a) * hn::DupEven(hn::Reverse2(d, b));
  return hn::MulAdd(a, hn::DupEven(b), hn::OddEven(crossed, hn::Neg(crossed)));
}
#endif

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
