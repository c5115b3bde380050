// The CPU's vectorized elementwise loops.
#include "engine/device/cpu/loops.h"
#include "engine/ops/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/vector_loops.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

enum class Function {
  copy,
  negative,
  exp,
  sqrt,
  tanh,
  sigmoid,
  erf,
  add,
  subtract,
  multiply,
  divide,
  maximum
};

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
  return hn::IfThenElse(size < hn::Set(d, 0.3F), near, hn::CopySign(far, x));
}

// Abramowitz and Stegun's 7.1.26. It is exact to 1.5e-7, so Taylor's series takes over near zero.
template <class D>
HWY_INLINE hn::Vec<D> erf(D d, hn::Vec<D> x) {
  const auto polynomial = [d](hn::Vec<D> at, std::initializer_list<float> highest_first) HWY_ATTR {
    auto sum = hn::Zero(d);
    for (const float coefficient : highest_first)
      sum = hn::MulAdd(sum, at, hn::Set(d, coefficient));
    return sum;
  };
  const auto one = hn::Set(d, 1.0F);
  const auto t = one / hn::MulAdd(hn::Abs(x), hn::Set(d, 0.3275911F), one);
  const auto rest =
      t * polynomial(t, {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F});
  const auto far = hn::NegMulAdd(rest, exp(d, hn::Neg(x * x)), one);
  const auto series = polynomial(
      x * x, {1.0F / 9360, -1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1});
  const auto near = series * x * hn::Set(d, 1.128379167F);
  return hn::IfThenElse(hn::Abs(x) < hn::Set(d, 0.6F), near, hn::CopySign(far, x));
}

template <Function F, class D>
HWY_INLINE hn::Vec<D> evaluate(D d, hn::Vec<D> x, [[maybe_unused]] hn::Vec<D> y) {
  using enum Function;
  [[maybe_unused]] const auto one = hn::Set(d, 1);
  if constexpr (F == copy) return x;
  if constexpr (F == negative) return hn::Neg(x);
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
}

// Stores floats as they are, or rounded as BFloat16 rounds them. Highway's DemoteTo truncates.
template <class D, class T>
HWY_INLINE void store_as(D d, hn::Vec<D> x, T* to) {
  if constexpr (hwy::IsSame<T, hwy::bfloat16_t>()) {
    const hn::RebindToUnsigned<D> words;
    const hn::Rebind<uint16_t, D> halves;
    const auto bits = hn::BitCast(words, x);
    const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), hn::Set(words, 0x7FC0),
                                        hn::ShiftRight<16>(bits + hn::Set(words, 0x7FFF) + is_odd));
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<D>(), rounded)), halves,
               reinterpret_cast<uint16_t*>(to));
  } else {
    hn::StoreU(x, d, to);
  }
}

template <Function F, class In = float, class Out = float>
void loop(const void* const* in, void* out, int64_t count) {
  const auto* x = static_cast<const In*>(in[0]);
  const auto* y = static_cast<const In*>(in[F >= Function::add ? 1 : 0]);
  auto* z = static_cast<Out*>(out);
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    store_as(d, evaluate<F>(d, load(d, x + i), load(d, y + i)), z + i);
  });
}

template <Function F>
void double_loop(const void* const* in, void* out, int64_t count) {
  const auto* x = static_cast<const double*>(in[0]);
  const auto* y = static_cast<const double*>(in[F >= Function::add ? 1 : 0]);
  const auto step = [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(evaluate<F>(d, hn::LoadU(d, x + i), hn::LoadU(d, y + i)), d,
               static_cast<double*>(out) + i);
  };
  const hn::ScalableTag<double> full;
  int64_t i = 0;
  for (; i + hn::Lanes(full) <= count; i += hn::Lanes(full)) step(full, i);
  for (; i < count; ++i) step(hn::CappedTag<double, 1>(), i);
}

template <bool IsLess>
void comparison_loop(const void* const* in, void* out, int64_t count) {
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> words;
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    const auto x = load(d, static_cast<const float*>(in[0]) + i);
    const auto y = load(d, static_cast<const float*>(in[1]) + i);
    const auto flags =
        hn::IfThenElseZero(hn::RebindMask(words, IsLess ? x < y : x == y), hn::Set(words, 1));
    hn::StoreU(hn::DemoteTo(bytes, flags), bytes, static_cast<uint8_t*>(out) + i);
  });
}

void choice_loop(const void* const* in, void* out, int64_t count) {
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> words;
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    const auto flags =
        hn::PromoteTo(words, hn::LoadU(bytes, static_cast<const uint8_t*>(in[0]) + i));
    const auto chosen = hn::IfThenElse(hn::RebindMask(d, flags == hn::Zero(words)),
                                       load(d, static_cast<const float*>(in[2]) + i),
                                       load(d, static_cast<const float*>(in[1]) + i));
    hn::StoreU(chosen, d, static_cast<float*>(out) + i);
  });
}

Loop of_doubles(const Op* op) {
  if (op == &op::negative) return double_loop<Function::negative>;
  if (op == &op::add) return double_loop<Function::add>;
  if (op == &op::subtract) return double_loop<Function::subtract>;
  if (op == &op::multiply) return double_loop<Function::multiply>;
  if (op == &op::divide) return double_loop<Function::divide>;
  return nullptr;
}

}  // namespace

Loop vector_loop(const Op* op, DType operand, DType result) {
  if (op == &op::cast && operand == DType::bf16 && result == DType::f32)
    return loop<Function::copy, hwy::bfloat16_t>;
  if (op == &op::cast && operand == DType::f32 && result == DType::bf16)
    return loop<Function::copy, float, hwy::bfloat16_t>;
  if (operand == DType::f64) return of_doubles(op);
  if (operand != DType::f32) return nullptr;
  if (op == &op::negative) return loop<Function::negative>;
  if (op == &op::exp) return loop<Function::exp>;
  if (op == &op::sqrt) return loop<Function::sqrt>;
  if (op == &op::tanh) return loop<Function::tanh>;
  if (op == &op::sigmoid) return loop<Function::sigmoid>;
  if (op == &op::erf) return loop<Function::erf>;
  if (op == &op::add) return loop<Function::add>;
  if (op == &op::subtract) return loop<Function::subtract>;
  if (op == &op::multiply) return loop<Function::multiply>;
  if (op == &op::divide) return loop<Function::divide>;
  if (op == &op::maximum) return loop<Function::maximum>;
  if (op == &op::less) return comparison_loop<true>;
  if (op == &op::equal) return comparison_loop<false>;
  if (op == &op::where) return choice_loop;
  return nullptr;
}

double blocked_sum(const float* values, int64_t count) {
  constexpr int64_t kBlock = 1024;  // Short float sums, joined in double.
  double total = 0;
  for (int64_t at = 0; at < count; at += kBlock) {
    total += sum_lanes(std::min(kBlock, count - at),
                       [=](auto d, int64_t i) HWY_ATTR { return load(d, values + at + i); });
  }
  return total;
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(vector_loop);
HWY_EXPORT(blocked_sum);

Loop find_vector_loop(const Op& op, DType operand, DType result) {
  return HWY_DYNAMIC_DISPATCH(vector_loop)(&op, operand, result);
}

double sum_floats(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(blocked_sum)(values, count);
}

}  // namespace proa::cpu_kernels
#endif
