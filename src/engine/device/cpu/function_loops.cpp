// Vectorized logarithms, sines and the like, most of them from Highway's library. Each holds only
// for some operands, and the C library takes the other elements.
#include <array>
#include <cmath>
#include <numbers>

#include "engine/device/cpu/loops.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/numeric.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/function_loops.cpp"
#include <hwy/foreach_target.h>

// Highway's own headers must follow that one.
#include <hwy/contrib/math/math-inl.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

template <class V>
HWY_INLINE V every(V /*like*/, double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

template <class V>
HWY_INLINE auto between(double low, V x, double high) {
  return hn::And(every(x, low) < x, x < every(x, high));
}

// Taylor's series in `square`: 1 / First! - square / (First + 2)! + ..., up to the term with Last.
template <int First, int Last, class V>
HWY_INLINE V alternating_series(V square) {
  constexpr double kFactorial = [] {
    double product = 1;
    for (int i = 2; i <= First; ++i) product *= i;
    return product;
  }();
  if constexpr (First + 2 > Last) {
    return every(square, 1 / kFactorial);
  } else {
    return hn::NegMulAdd(square, alternating_series<First + 2, Last>(square),
                         every(square, 1 / kFactorial));
  }
}

// sin(x + Quarters pi / 2), with fused multiply-adds. Highway's cosine of 0 is not 1.
template <int Quarters, class D, class V>
HWY_INLINE V sine_of(D d, V x) {
  constexpr bool kIsFloat = sizeof(hn::TFromV<V>) == 4;
  constexpr int kTerms = kIsFloat ? 10 : 17;
  constexpr auto kHalfPi =
      kIsFloat ? std::array{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}
               : std::array{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  // Adding this rounds to a whole number of quarter turns, and leaves that in the low bits.
  const V magic = every(x, kIsFloat ? 0x1.8p23 : 0x1.8p52);
  const V biased = hn::MulAdd(x, every(x, 2 / std::numbers::pi), magic);
  const V turns = biased - magic;
  V rest = hn::NegMulAdd(turns, every(x, kHalfPi[0]), x);
  rest = hn::NegMulAdd(turns, every(x, kHalfPi[1]), rest);
  rest = hn::NegMulAdd(turns, every(x, kHalfPi[2]), rest);
  const V square = rest * rest;
  const V sine = hn::NegMulAdd(rest * square, alternating_series<3, kTerms>(square), rest);
  const hn::RebindToUnsigned<D> words;
  const auto quadrant = hn::BitCast(words, biased) + hn::Set(words, Quarters);
  const V size = hn::IfThenElse(hn::RebindMask(d, hn::TestBit(quadrant, hn::Set(words, 1))),
                                alternating_series<0, kTerms>(square), sine);
  return hn::IfThenElse(hn::RebindMask(d, hn::TestBit(quadrant, hn::Set(words, 2))), hn::Neg(size),
                        size);
}

// The angle of the point (x, y), from that of its reflection into the right half of the plane. The
// library is one bit off on the diagonal.
template <class V>
HWY_INLINE V angle_of(V y, V x) {
  const V slope = hn::Abs(y / x);
  const V acute = hn::IfThenElse(slope == every(x, 1), every(x, std::numbers::pi / 4),
                                 hn::Atan(hn::DFromV<V>(), slope));
  return hn::CopySign(hn::IfThenElse(x < every(x, 0), every(x, std::numbers::pi) - acute, acute),
                      y);
}

// A fused multiply-add makes this exact, even where the quotient was rounded up to a whole number.
template <class V>
HWY_INLINE V rest_of(V x, V y) {
  const V rest = hn::NegMulAdd(hn::Floor(hn::Abs(x / y)), hn::Abs(y), hn::Abs(x));
  return hn::CopySign(hn::IfThenElse(rest < every(x, 0), rest + hn::Abs(y), rest), x);
}

// Defines a function by its vector form, the test of where that holds, and its plain form.
#define PROA_FUNCTION(NAME, OPERANDS, VECTOR, HOLDS, PLAIN)                       \
  struct NAME {                                                                   \
    static constexpr int kOperands = OPERANDS;                                    \
    template <class D, class V>                                                   \
    static HWY_INLINE V vector([[maybe_unused]] D d, V x, [[maybe_unused]] V y) { \
      return VECTOR;                                                              \
    }                                                                             \
    template <class V>                                                            \
    static HWY_INLINE auto holds(V x, [[maybe_unused]] V y) {                     \
      return HOLDS;                                                               \
    }                                                                             \
    template <class T>                                                            \
    static T plain(T x, [[maybe_unused]] T y) {                                   \
      return PLAIN;                                                               \
    }                                                                             \
  }

// clang-format off
PROA_FUNCTION(Exp,   1, hn::Exp(d, x),                    between(-700, x, 700),     std::exp(x));
PROA_FUNCTION(Expm1, 1, hn::CopySign(hn::Expm1(d, x), x), between(-80, x, 80),       std::expm1(x));
PROA_FUNCTION(Log,   1, hn::Log(d, x),                    between(0, x, 1e38),       std::log(x));
PROA_FUNCTION(Log1p, 1, hn::Log1p(d, x),                  between(-1, x, 1e38),      std::log1p(x));
PROA_FUNCTION(Cos,   1, sine_of<1>(d, x),                 between(-39000, x, 39000), std::cos(x));
PROA_FUNCTION(Tanh,  1, hn::Tanh(d, x),                   between(-1e38, x, 1e38),   std::tanh(x));
PROA_FUNCTION(Sqrt,  1, hn::Sqrt(x),                      between(-1e38, x, 1e38),   std::sqrt(x));
PROA_FUNCTION(Floor, 1, hn::CopySign(hn::Floor(x), x),    between(-1e9, x, 1e9),     std::floor(x));
PROA_FUNCTION(Round, 1, hn::CopySign(hn::Round(x), x),    between(-1e6, x, 1e6),     std::nearbyint(x));
PROA_FUNCTION(Sin, 1, hn::IfThenElse(x == hn::Zero(d), x, sine_of<0>(d, x)),
              between(-39000, x, 39000), std::sin(x));
PROA_FUNCTION(Sigmoid, 1, every(x, 1) / (every(x, 1) + hn::Exp(d, hn::Neg(x))),
              between(-700, x, 700), 1 / (1 + std::exp(-x)));
PROA_FUNCTION(Atan2, 2, angle_of(x, y), between(-1e38, x / y, 1e38), std::atan2(x, y));
PROA_FUNCTION(Hypot, 2, hn::Sqrt(hn::MulAdd(x, x, y * y)),
              hn::Or(between(1e-15, hn::Abs(x) + hn::Abs(y), 1e18), hn::Abs(x) + hn::Abs(y) == every(x, 0)),
              std::hypot(x, y));
PROA_FUNCTION(Fmod, 2, rest_of(x, y),
              hn::And(between(-1e6, x / y, 1e6), between(-1e38, y, 1e38)), std::fmod(x, y));
// clang-format on
#undef PROA_FUNCTION

template <class F, class T>
HWY_INLINE void apply_to_vector(const T* first, const T* second, T* out) {
  const hn::ScalableTag<T> d;
  const auto x = hn::LoadU(d, first);
  const auto y = hn::LoadU(d, second);
  const auto holds = F::holds(x, y);
  const auto z = F::vector(d, hn::IfThenElseZero(holds, x), y);
  if (HWY_LIKELY(hn::AllTrue(d, holds))) return hn::StoreU(z, d, out);
  std::array<T, hn::MaxLanes(d)> patched{}, is_right{};  // The result may replace an operand.
  hn::StoreU(z, d, patched.data());
  hn::StoreU(hn::IfThenElseZero(holds, hn::Set(d, 1)), d, is_right.data());
  for (size_t i = 0; i < patched.size(); ++i)
    out[i] = is_right[i] != 0 ? patched[i] : F::plain(first[i], second[i]);
}

// The last elements are padded to a vector, so that a result does not depend on its place.
template <class F, class T>
void function_loop(const void* const* in, void* out, int64_t count) {
  constexpr int64_t kStep = hn::MaxLanes(hn::ScalableTag<T>());
  const auto* x = static_cast<const T*>(in[0]);
  const auto* y = static_cast<const T*>(in[F::kOperands - 1]);
  auto* z = static_cast<T*>(out);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) apply_to_vector<F>(x + i, y + i, z + i);
  if (i == count) return;
  std::array<T, kStep> last_x{}, last_y{};
  for (int64_t lane = 0; lane < kStep; ++lane) {
    last_x[lane] = x[std::min(i + lane, count - 1)];
    last_y[lane] = y[std::min(i + lane, count - 1)];
  }
  const std::array<const void*, 2> padded{last_x.data(), last_y.data()};
  function_loop<F, T>(padded.data(), last_x.data(), kStep);
  std::copy_n(last_x.begin(), count - i, z + i);
}

template <class T>
Loop function_of(const Op* op) {
  if (op == &op::expm1) return function_loop<Expm1, T>;
  if (op == &op::log) return function_loop<Log, T>;
  if (op == &op::log1p) return function_loop<Log1p, T>;
  if (op == &op::sin && HWY_NATIVE_FMA) return function_loop<Sin, T>;
  if (op == &op::cos && HWY_NATIVE_FMA) return function_loop<Cos, T>;
  if (op == &op::floor) return function_loop<Floor, T>;
  if (op == &op::round) return function_loop<Round, T>;
  if (op == &op::atan2) return function_loop<Atan2, T>;
  if (op == &op::hypot) return function_loop<Hypot, T>;
  if (op == &op::fmod && HWY_NATIVE_FMA) return function_loop<Fmod, T>;
  if constexpr (std::is_same_v<T, double>) {  // vector_loops.cpp has faster ones for floats.
    if (op == &op::exp) return function_loop<Exp, T>;
    if (op == &op::tanh) return function_loop<Tanh, T>;
    if (op == &op::sqrt) return function_loop<Sqrt, T>;
    if (op == &op::sigmoid) return function_loop<Sigmoid, T>;
  }
  return nullptr;
}

}  // namespace

Loop library_loop(const Op* op, DType dtype) {
  if (dtype == DType::f32) return function_of<float>(op);
  return dtype == DType::f64 ? function_of<double>(op) : nullptr;
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(library_loop);

Loop find_function_loop(const Op& op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(library_loop)(&op, dtype);
}

}  // namespace proa::cpu_kernels
#endif
