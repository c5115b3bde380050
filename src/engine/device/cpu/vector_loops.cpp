// The CPU's vectorized elementwise loops.
#include "engine/device/cpu/loops.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/extremes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/vector_loops.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/complex-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

enum class Function {
  copy,
  negative,
  abs,
  relu,
  exp,
  sqrt,
  tanh,
  sigmoid,
  erf,
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum
};

// A minimax fit of erf(x) / x as a ratio of polynomials in x^2, to a relative error of 2e-8 before
// rounding. Beyond 3.92 the function rounds to 1.
template <class D>
HWY_INLINE hn::Vec<D> erf(D d, hn::Vec<D> x) {
  const auto polynomial = [d](hn::Vec<D> at, float highest, auto... lower) HWY_ATTR {
    auto sum = hn::Set(d, highest);
    ((sum = hn::MulAdd(sum, at, hn::Set(d, lower))), ...);
    return sum;
  };
  const auto one = hn::Set(d, 1.0F);
  const auto size = hn::Abs(x);
  const auto above = polynomial(x * x, 2.05008246e-6F, 2.84883572e-4F, 3.76565009e-3F,
                                0.0527488254F, 0.190407217F, 1.12837911F);
  const auto below = polynomial(x * x, 3.80917081e-5F, 1.16254366e-3F, 0.0149692828F, 0.114109427F,
                                0.502076745F, 1.0F);
  const auto ratio = size * above / below;
  return hn::CopySign(hn::IfThenElse(hn::Or(size > hn::Set(d, 3.92F), ratio > one), one, ratio), x);
}

template <Function F, class D>
HWY_INLINE hn::Vec<D> evaluate(D d, hn::Vec<D> x, [[maybe_unused]] hn::Vec<D> y) {
  using enum Function;
  [[maybe_unused]] const auto one = hn::Set(d, 1);
  if constexpr (F == copy) return x;
  if constexpr (F == negative) return hn::Neg(x);
  if constexpr (F == abs) return hn::Abs(x);
  if constexpr (F == relu) return hn::IfThenZeroElse(x <= hn::Zero(d), x);
  if constexpr (F == exp) return HWY_NAMESPACE::exp(d, x);
  if constexpr (F == sqrt) return hn::Sqrt(x);
  if constexpr (F == tanh) return HWY_NAMESPACE::tanh(d, x);
  if constexpr (F == sigmoid) return one / (one + HWY_NAMESPACE::exp(d, hn::Neg(x)));
  if constexpr (F == erf) return HWY_NAMESPACE::erf(d, x);
  if constexpr (F == add) return x + y;
  if constexpr (F == subtract) return x - y;
  if constexpr (F == multiply) return x * y;
  if constexpr (F == divide) return x / y;
  if constexpr (F == maximum) return hn::IfThenElse(hn::Or(x > y, hn::IsNaN(x)), x, y);
  if constexpr (F == minimum) return hn::IfThenElse(hn::Or(x < y, hn::IsNaN(x)), x, y);
}

// Does for any type what for_lanes does for floats. Most bodies are too short to hide a branch.
template <class T, class Body>
HWY_INLINE void for_lanes_of(int64_t count, const Body& body) {
  const hn::ScalableTag<T> full;
  constexpr int64_t kStep = hn::MaxLanes(full);
  int64_t i = 0;
  HWY_UNROLL(4)
  for (; i + kStep <= count; i += kStep) body(full, i);
  for (; i < count; ++i) body(hn::CappedTag<T, 1>(), i);
}

// Elsewhere Highway emulates float16, without its infinities or its rounding.
constexpr bool kConvertsFloat16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <Function F, class In, class Out>
void loop(const void* const* in, void* out, int64_t count) {
  const auto* x = static_cast<const In*>(in[0]);
  const auto* y = static_cast<const In*>(in[F >= Function::add ? 1 : 0]);
  auto* z = static_cast<Out*>(out);
  for_lanes_of<float>(count, [=](auto d, int64_t i) HWY_ATTR {
    store(evaluate<F>(d, load(d, x + i), load(d, y + i)), d, z + i);
  });
}

// An element is `Parts` reals, on which the function acts alike.
template <Function F, class R, int Parts = 1>
void partwise_loop(const void* const* in, void* out, int64_t count) {
  const auto* x = static_cast<const R*>(in[0]);
  const auto* y = static_cast<const R*>(in[F >= Function::add ? 1 : 0]);
  for_lanes_of<R>(Parts * count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(evaluate<F>(d, hn::LoadU(d, x + i), hn::LoadU(d, y + i)), d,
               static_cast<R*>(out) + i);
  });
}

template <class R>
void complex_product_loop(const void* const* in, void* out, int64_t count) {
  const auto* x = static_cast<const std::complex<R>*>(in[0]);
  const auto* y = static_cast<const std::complex<R>*>(in[1]);
  auto* z = static_cast<std::complex<R>*>(out);
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<R> d;
  for (; i + hn::Lanes(d) / 2 <= count; i += hn::Lanes(d) / 2)
    hn::StoreU(complex_product(d, load_complex(x + i), load_complex(y + i)), d,
               reinterpret_cast<R*>(z + i));
#endif
  for (; i < count; ++i) z[i] = complex_product(x[i], y[i]);
}

template <class R>
void to_complex_loop(const void* const* in, void* out, int64_t count) {
  const auto* x = static_cast<const R*>(in[0]);
  const hn::ScalableTag<R> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep)
    hn::StoreInterleaved2(hn::LoadU(d, x + i), hn::Zero(d), d, static_cast<R*>(out) + 2 * i);
  // GCC 12 for Arm never finishes compiling an interleaved store of single lanes.
  for (; i < count; ++i) static_cast<std::complex<R>*>(out)[i] = x[i];
}

template <bool IsLess>
void comparison_loop(const void* const* in, void* out, int64_t count) {
  const auto* left = static_cast<const float*>(in[0]);
  const auto* right = static_cast<const float*>(in[1]);
  for_lanes_of<float>(count, [=](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> words;
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    const auto x = load(d, left + i);
    const auto y = load(d, right + i);
    const auto flags =
        hn::IfThenElseZero(hn::RebindMask(words, IsLess ? x < y : x == y), hn::Set(words, 1));
    hn::StoreU(hn::DemoteTo(bytes, flags), bytes, static_cast<uint8_t*>(out) + i);
  });
}

void choice_loop(const void* const* in, void* out, int64_t count) {
  const auto* conditions = static_cast<const uint8_t*>(in[0]);
  const auto* x = static_cast<const float*>(in[1]);
  const auto* y = static_cast<const float*>(in[2]);
  for_lanes_of<float>(count, [=](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> words;
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    const auto flags = hn::PromoteTo(words, hn::LoadU(bytes, conditions + i));
    const auto chosen =
        hn::IfThenElse(hn::RebindMask(d, flags == hn::Zero(words)), load(d, y + i), load(d, x + i));
    hn::StoreU(chosen, d, static_cast<float*>(out) + i);
  });
}

template <bool IsLess>
void compared_choice_loop(const void* const* in, void* out, int64_t count) {
  const auto operand = [in](int index) { return static_cast<const float*>(in[index]); };
  const float *a = operand(0), *b = operand(1), *x = operand(2), *y = operand(3);
  for_lanes_of<float>(count, [=](auto d, int64_t i) HWY_ATTR {
    const auto holds = IsLess ? load(d, a + i) < load(d, b + i) : load(d, a + i) == load(d, b + i);
    hn::StoreU(hn::IfThenElse(holds, load(d, x + i), load(d, y + i)), d,
               static_cast<float*>(out) + i);
  });
}

template <class T>
Loop of_floats(const Op* op) {
  if (op == &op::negative) return loop<Function::negative, T, T>;
  if (op == &op::exp) return loop<Function::exp, T, T>;
  if (op == &op::sqrt) return loop<Function::sqrt, T, T>;
  if (op == &op::tanh) return loop<Function::tanh, T, T>;
  if (op == &op::sigmoid) return loop<Function::sigmoid, T, T>;
  if (op == &op::erf) return loop<Function::erf, T, T>;
  if (op == &op::add) return loop<Function::add, T, T>;
  if (op == &op::subtract) return loop<Function::subtract, T, T>;
  if (op == &op::multiply) return loop<Function::multiply, T, T>;
  if (op == &op::divide) return loop<Function::divide, T, T>;
  if (op == &op::maximum) return loop<Function::maximum, T, T>;
  if (op == &op::min) return loop<Function::minimum, T, T>;
  return nullptr;
}

Loop of_doubles(const Op* op) {
  if (op == &op::negative) return partwise_loop<Function::negative, double>;
  if (op == &op::add) return partwise_loop<Function::add, double>;
  if (op == &op::subtract) return partwise_loop<Function::subtract, double>;
  if (op == &op::multiply) return partwise_loop<Function::multiply, double>;
  if (op == &op::divide) return partwise_loop<Function::divide, double>;
  if (op == &op::maximum) return partwise_loop<Function::maximum, double>;
  if (op == &op::min) return partwise_loop<Function::minimum, double>;
  return nullptr;
}

template <class R>
Loop of_complex(const Op* op) {
  if (op == &op::negative) return partwise_loop<Function::negative, R, 2>;
  if (op == &op::add) return partwise_loop<Function::add, R, 2>;
  if (op == &op::subtract) return partwise_loop<Function::subtract, R, 2>;
  return op == &op::multiply ? complex_product_loop<R> : nullptr;
}

Loop cast_loop(DType from, DType to) {
  using enum DType;
  if (from == bf16 && to == f32) return loop<Function::copy, hwy::bfloat16_t, float>;
  if (from == f32 && to == bf16) return loop<Function::copy, float, hwy::bfloat16_t>;
  if constexpr (kConvertsFloat16) {
    if (from == f16 && to == f32) return loop<Function::copy, hwy::float16_t, float>;
    if (from == f32 && to == f16) return loop<Function::copy, float, hwy::float16_t>;
  }
  if (from == f32 && to == c64) return to_complex_loop<float>;
  return from == f64 && to == c128 ? to_complex_loop<double> : nullptr;
}

}  // namespace

Loop vector_loop(const Op* op, DType operand, DType result) {
  if (op == &op::cast) return cast_loop(operand, result);
  if (operand == DType::bf16) return of_floats<hwy::bfloat16_t>(op);
  if constexpr (kConvertsFloat16) {
    if (operand == DType::f16) return of_floats<hwy::float16_t>(op);
  }
  if (operand == DType::f64) return of_doubles(op);
  if (operand == DType::c64) return of_complex<float>(op);
  if (operand == DType::c128) return of_complex<double>(op);
  if (operand != DType::f32) return nullptr;
  if (op == &op::less) return comparison_loop<true>;
  if (op == &op::equal) return comparison_loop<false>;
  return op == &op::where ? choice_loop : of_floats<float>(op);
}

Loop idiom_loop(Idiom idiom) {
  switch (idiom) {
    case Idiom::abs: return loop<Function::abs, float, float>;
    case Idiom::relu: return loop<Function::relu, float, float>;
    case Idiom::minimum: return loop<Function::minimum, float, float>;
    case Idiom::where_less: return compared_choice_loop<true>;
    default: return compared_choice_loop<false>;
  }
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(vector_loop);
HWY_EXPORT(idiom_loop);

Loop find_vector_loop(const Op& op, DType operand, DType result) {
  return HWY_DYNAMIC_DISPATCH(vector_loop)(&op, operand, result);
}

Loop find_idiom_loop(Idiom idiom) {
  return HWY_DYNAMIC_DISPATCH(idiom_loop)(idiom);
}

}  // namespace proa::cpu_kernels
#endif
