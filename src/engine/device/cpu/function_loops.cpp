// Vectorized logarithms, sines and the like, from Highway's library. That holds only within a range
// for each, and the C library takes the elements outside it.
#include <array>
#include <cmath>
#include <limits>

#include "engine/device/cpu/loops.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/numeric.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/function_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// Each function has a vector form, the open interval in which that holds, and a plain form.
#define PROA_FUNCTION(NAME, LOW, HIGH, VECTOR, PLAIN)                         \
  struct NAME {                                                               \
    static constexpr double kLow = LOW, kHigh = HIGH;                         \
    template <class D>                                                        \
    static HWY_INLINE hn::Vec<D> vector([[maybe_unused]] D d, hn::Vec<D> x) { \
      return VECTOR;                                                          \
    }                                                                         \
    template <class T>                                                        \
    static T plain(T x) {                                                     \
      return PLAIN;                                                           \
    }                                                                         \
  }

// clang-format off
PROA_FUNCTION(Exp,     -700,   700,   hn::Exp(d, x),                     std::exp(x));
PROA_FUNCTION(Expm1,   -80,    80,    hn::CopySign(hn::Expm1(d, x), x),  std::expm1(x));
PROA_FUNCTION(Log,     0,      1e38,  hn::Log(d, x),                     std::log(x));
PROA_FUNCTION(Log1p,   -1,     1e38,  hn::Log1p(d, x),                   std::log1p(x));
PROA_FUNCTION(Sin,     -39000, 39000, hn::IfThenElse(x == hn::Zero(d), x, hn::Sin(d, x)), std::sin(x));
PROA_FUNCTION(Cos,     -39000, 39000, hn::Cos(d, x),                     std::cos(x));
PROA_FUNCTION(Tanh,    -1e38,  1e38,  hn::Tanh(d, x),                    std::tanh(x));
PROA_FUNCTION(Sqrt,    -1e38,  1e38,  hn::Sqrt(x),                       std::sqrt(x));
PROA_FUNCTION(Floor,   -1e9,   1e9,   hn::CopySign(hn::Floor(x), x),     std::floor(x));
PROA_FUNCTION(Round,   -1e6,   1e6,   hn::CopySign(hn::Round(x), x),     std::nearbyint(x));
PROA_FUNCTION(Sigmoid, -700,   700,   hn::Set(d, 1) / (hn::Set(d, 1) + hn::Exp(d, hn::Neg(x))), 1 / (1 + std::exp(-x)));
// clang-format on
#undef PROA_FUNCTION

template <class F, class T>
HWY_INLINE void apply_to_vector(const T* in, T* out) {
  const hn::ScalableTag<T> d;
  constexpr auto kLow = static_cast<T>(F::kLow);
  constexpr auto kHigh = static_cast<T>(F::kHigh);
  const auto x = hn::LoadU(d, in);
  const auto is_inside = hn::And(x > hn::Set(d, kLow), x < hn::Set(d, kHigh));
  const auto y = F::vector(d, hn::IfThenElseZero(is_inside, x));
  if (HWY_LIKELY(hn::AllTrue(d, is_inside))) return hn::StoreU(y, d, out);
  std::array<T, hn::MaxLanes(d)> given{};  // The result may replace the operand.
  hn::StoreU(x, d, given.data());
  hn::StoreU(y, d, out);
  for (size_t i = 0; i < given.size(); ++i) {
    if (!(given[i] > kLow && given[i] < kHigh)) out[i] = F::plain(given[i]);
  }
}

template <class F, class T>
void function_loop(const void* const* in, void* out, int64_t count) {
  constexpr int64_t kStep = hn::MaxLanes(hn::ScalableTag<T>());
  const auto* x = static_cast<const T*>(in[0]);
  auto* y = static_cast<T*>(out);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) apply_to_vector<F>(x + i, y + i);
  if (i == count) return;
  std::array<T, kStep> rest{};
  rest.fill(1);
  std::copy(x + i, x + count, rest.begin());
  const void* padded = rest.data();
  function_loop<F, T>(&padded, rest.data(), kStep);
  std::copy_n(rest.begin(), count - i, y + i);
}

template <class T>
Loop function_of(const Op* op) {
  if (op == &op::expm1) return function_loop<Expm1, T>;
  if (op == &op::log) return function_loop<Log, T>;
  if (op == &op::log1p) return function_loop<Log1p, T>;
  if (op == &op::sin) return function_loop<Sin, T>;
  if (op == &op::cos) return function_loop<Cos, T>;
  if (op == &op::floor) return function_loop<Floor, T>;
  if (op == &op::round) return function_loop<Round, T>;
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
