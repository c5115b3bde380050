// Vector helpers. Highway includes this file once for each instruction set.
#if defined(PROA_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PROA_SIMD_INL_H
#undef PROA_SIMD_INL_H
#else
#define PROA_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Single = hn::CappedTag<float, 1>;
using Vector = hn::Vec<Full>;
inline constexpr int64_t kLanes = hn::MaxLanes(Full());

// Loads float, bfloat16 or float16 as float.
template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  if constexpr (hwy::IsSame<T, float>()) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

// Rounds to the nearest bfloat16, ties to even, and returns its bits in the low half of each lane.
template <class D>
HWY_INLINE auto bf16_bits(D d, hn::Vec<D> v) {
  const hn::RebindToUnsigned<D> du;
  // Rounding could carry a NaN's payload into its sign.
  const auto quiet = hn::BitCast(d, hn::Set(du, 0x7FC00000));
  const auto bits = hn::BitCast(du, hn::IfThenElse(hn::IsNaN(v), quiet, v));
  const auto is_odd = hn::ShiftRight<16>(bits) & hn::Set(du, 1);
  return hn::ShiftRight<16>(bits + hn::Set(du, 0x7FFF) + is_odd);
}

// Stores floats as float, bfloat16 or float16. For bfloat16, Highway's DemoteTo would truncate.
template <class D, class T>
HWY_INLINE void store(hn::Vec<D> v, D d, T* to) {
  if constexpr (hwy::IsSame<T, float>()) {
    hn::StoreU(v, d, to);
  } else if constexpr (hwy::IsSame<T, hwy::float16_t>()) {
    hn::StoreU(hn::DemoteTo(hn::Rebind<T, D>(), v), hn::Rebind<T, D>(), to);
  } else {
    const hn::Rebind<uint16_t, D> halves;
    const auto bits = hn::BitCast(hn::RebindToSigned<D>(), bf16_bits(d, v));
    hn::StoreU(hn::DemoteTo(halves, bits), halves, reinterpret_cast<uint16_t*>(to));
  }
}

// Calls action(pointer) with float32 or, if `is_narrow`, bfloat16 elements.
template <class Byte, class Action>
HWY_INLINE void visit_floats(Byte* data, bool is_narrow, const Action& action) {
  constexpr bool kIsConst = std::is_const_v<Byte>;
  using Narrow = std::conditional_t<kIsConst, const hwy::bfloat16_t, hwy::bfloat16_t>;
  using Wide = std::conditional_t<kIsConst, const float, float>;
  is_narrow ? action(reinterpret_cast<Narrow*>(data)) : action(reinterpret_cast<Wide*>(data));
}

// Calls body(d, i) over [0, count): with whole vectors, then with single lanes.
template <class Body>
HWY_INLINE void for_lanes(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(Full(), i);
  for (; i < count; ++i) body(Single(), i);
}

HWY_MAYBE_UNUSED inline void add_to(float* total, const float* term, int64_t count) {
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(load(d, total + i) + load(d, term + i), d, total + i);
  });
}

// The sum of term(d, i) over [0, count).
template <class Term>
HWY_INLINE float sum_lanes(int64_t count, const Term& term) {
  const Full d;
  Vector even = hn::Zero(d);
  Vector odd = hn::Zero(d);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even += term(d, i);
    odd += term(d, i + kLanes);
  }
  for (; i + kLanes <= count; i += kLanes) even += term(d, i);
  float total = hn::GetLane(hn::SumOfLanes(d, even + odd));
  for (; i < count; ++i) total += hn::GetLane(term(Single(), i));
  return total;
}

// e^x within 2 ulp. Results near the subnormal range are flushed to zero, which keeps the
// multiplications after a softmax at full speed.
template <class D>
HWY_INLINE hn::Vec<D> exp(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> di;
  const auto underflows = x < hn::Set(d, -86.5F);
  x = hn::IfThenElse(x > hn::Set(d, 89.0F), hn::Set(d, 89.0F), x);
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds, and leaves n + 126 in the low bits.
  const auto magic = hn::Set(d, 0x1.8p23F + 126);
  const auto biased = hn::MulAdd(x, hn::Set(d, 1.44269504F), magic);
  const auto n = biased - magic;
  const auto r =
      hn::NegMulAdd(n, hn::Set(d, -2.12194440e-4F), hn::NegMulAdd(n, hn::Set(d, 0.693359375F), x));
  // Taylor's series for 2 e^r, times 2^(n - 1), because 2^n alone may overflow.
  auto series = hn::MulAdd(hn::Set(d, 2.0F / 5040), r, hn::Set(d, 2.0F / 720));
  series = hn::MulAdd(series, r, hn::Set(d, 2.0F / 120));
  series = hn::MulAdd(series, r, hn::Set(d, 2.0F / 24));
  series = hn::MulAdd(series, r, hn::Set(d, 2.0F / 6));
  series = hn::MulAdd(series, r, hn::Set(d, 1.0F));
  series = hn::MulAdd(series, r, hn::Set(d, 2.0F));
  series = hn::MulAdd(series, r, hn::Set(d, 2.0F));
  const auto power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(di, biased)));
  return hn::IfThenZeroElse(underflows, series * power);
}

// Near zero, 1 - 2 / (e^2x + 1) cancels, so Taylor's series takes over.
template <class D>
HWY_INLINE hn::Vec<D> tanh(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1.0F);
  const auto size = hn::Abs(x);
  const auto far = one - hn::Set(d, 2.0F) / (exp(d, size + size) + one);
  const auto square = x * x;
  auto series = hn::MulAdd(hn::Set(d, 62.0F / 2835), square, hn::Set(d, -17.0F / 315));
  series = hn::MulAdd(series, square, hn::Set(d, 2.0F / 15));
  series = hn::MulAdd(series, square, hn::Set(d, -1.0F / 3));
  const auto near = hn::MulAdd(series * square, x, x);
  return hn::CopySign(hn::IfThenElse(size < hn::Set(d, 0.3F), near, far), x);
}

// Replaces each value by cap * tanh(value / cap).
HWY_MAYBE_UNUSED inline void apply_soft_cap(float* values, int64_t count, float cap) {
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(tanh(d, load(d, values + i) * hn::Set(d, 1 / cap)) * hn::Set(d, cap), d, values + i);
  });
}

// The soft cap's slope where it gave `capped`. That of a hidden score, minus infinity, is 0.
template <class D>
HWY_INLINE hn::Vec<D> soft_cap_slope(D d, hn::Vec<D> capped, float cap) {
  const auto share = capped * hn::Set(d, 1 / cap);
  return hn::Max(hn::NegMulAdd(share, share, hn::Set(d, 1.0F)), hn::Zero(d));
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
