#include "device/cpu/loops.h"
#include "ops/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/vector_loops.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

enum class Function { copy, negative, exp, sqrt, tanh, sigmoid, add, subtract, multiply, divide };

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

template <Function F, class D>
HWY_INLINE hn::Vec<D> evaluate(D d, hn::Vec<D> x, [[maybe_unused]] hn::Vec<D> y) {
  using enum Function;
  [[maybe_unused]] const auto one = hn::Set(d, 1.0F);
  if constexpr (F == copy) return x;
  if constexpr (F == negative) return hn::Neg(x);
  if constexpr (F == exp) return HWY_NAMESPACE::exp(d, x);
  if constexpr (F == sqrt) return hn::Sqrt(x);
  if constexpr (F == tanh) return HWY_NAMESPACE::tanh(d, x);
  if constexpr (F == sigmoid) return one / (one + HWY_NAMESPACE::exp(d, hn::Neg(x)));
  if constexpr (F == add) return x + y;
  if constexpr (F == subtract) return x - y;
  if constexpr (F == multiply) return x * y;
  if constexpr (F == divide) return x / y;
}

template <Function F, class T = float>
void loop(const void* const* in, void* out, int64_t count) {
  const auto* x = static_cast<const T*>(in[0]);
  const auto* y = static_cast<const T*>(in[F >= Function::add ? 1 : 0]);
  auto* z = static_cast<float*>(out);
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(evaluate<F>(d, load(d, x + i), load(d, y + i)), d, z + i);
  });
}

}  // namespace

Loop float_loop(const Op* op, DType operand) {
  if (op == &op::cast && operand == DType::bf16) return loop<Function::copy, hwy::bfloat16_t>;
  if (operand != DType::f32) return nullptr;
  if (op == &op::negative) return loop<Function::negative>;
  if (op == &op::exp) return loop<Function::exp>;
  if (op == &op::sqrt) return loop<Function::sqrt>;
  if (op == &op::tanh) return loop<Function::tanh>;
  if (op == &op::sigmoid) return loop<Function::sigmoid>;
  if (op == &op::add) return loop<Function::add>;
  if (op == &op::subtract) return loop<Function::subtract>;
  if (op == &op::multiply) return loop<Function::multiply>;
  if (op == &op::divide) return loop<Function::divide>;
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

HWY_EXPORT(float_loop);
HWY_EXPORT(blocked_sum);

Loop find_vector_loop(const Op& op, DType operand, DType result) {
  return result == DType::f32 ? HWY_DYNAMIC_DISPATCH(float_loop)(&op, operand) : nullptr;
}

double sum_floats(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(blocked_sum)(values, count);
}

}  // namespace proa::cpu_kernels
#endif
