// The plain loops, which are compiled for each instruction set so that the compiler can vectorize
// them.
#include "engine/device/cpu/loops.h"

#include <functional>

#include "core/random.h"
#include "engine/device/cpu/plain_functions.h"
#include "engine/ops/extremes.h"
#include "engine/ops/numeric.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/loops.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// GCC's -O2 vectorizes a loop only if it knows its length, and that no turn depends on another.
template <class Out, class Element>
HWY_INLINE void in_blocks(void* to, int64_t count, const Element& element) {
  constexpr int64_t kBlock = 64;
  auto* out = static_cast<Out*>(to);
  int64_t first = 0;
  for (; first + kBlock <= count; first += kBlock) {
#if !HWY_COMPILER_CLANG
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < kBlock; ++i) out[first + i] = element(first + i);
  }
  for (; first < count; ++first) out[first] = element(first);
}

template <class In, class Out, auto Function>
HWY_FLATTEN void blocked_loop(const void* const* in, void* out, int64_t count) {
  // Booleans are read as bytes, which GCC can load as vectors.
  using Stored = std::conditional_t<std::is_same_v<In, bool>, uint8_t, In>;
  constexpr bool kIsUnary = std::is_invocable_v<decltype(Function), Computed<In>>;
  const auto* x = static_cast<const Stored*>(in[0]);
  const auto* y = static_cast<const Stored*>(in[kIsUnary ? 0 : 1]);
  in_blocks<Out>(out, count,
                 [=](int64_t i) HWY_ATTR { return apply<Stored, Out, Function>(x, y, i); });
}

template <class Word>
HWY_FLATTEN void blocked_where(const void* const* in, void* out, int64_t count) {
  const auto* flags = static_cast<const uint8_t*>(in[0]);
  const auto* x = static_cast<const Word*>(in[1]);
  const auto* y = static_cast<const Word*>(in[2]);
  in_blocks<Word>(out, count, [=](int64_t i) HWY_ATTR {
    const auto mask = static_cast<Word>(-static_cast<Word>(flags[i]));
    return static_cast<Word>((x[i] & mask) | (y[i] & ~mask));
  });
}

template <class T>
Loop plain_loop(const Op* op, DType result) {
  if (op == &op::copy || op == &op::stop_gradient) return copy_loop<T>;
  if (op == &op::where) return blocked_where<hwy::UnsignedFromSize<sizeof(T)>>;
  if (op == &op::cast) {
    return visit_dtype(result, []<class To>(To) -> Loop { return blocked_loop<T, To, kSame>; });
  }
  if (op == &op::negative) return blocked_loop<T, T, kNegative>;
  if (op == &op::add) return blocked_loop<T, T, kAdd>;
  if (op == &op::subtract) return blocked_loop<T, T, kSubtract>;
  if (op == &op::multiply) return blocked_loop<T, T, kMultiply>;
  if (op == &op::maximum) return blocked_loop<T, T, kMaximum>;
  if (op == &op::min) return blocked_loop<T, T, kMinimum>;
  if (op == &op::less) return blocked_loop<T, bool, kLess>;
  if (op == &op::equal) return blocked_loop<T, bool, kEqual>;
  if constexpr (std::is_same_v<T, int64_t>) {
    if (op == &op::random_bits)
      return blocked_loop<T, T, static_cast<uint64_t (*)(uint64_t, uint64_t)>(random_bits)>;
  }
  if constexpr (std::is_integral_v<T>) {
    if (op == &op::divide) return loop<T, T, kQuotient>;
    if (op == &op::bitwise_and) return blocked_loop<T, T, std::bit_and<T>{}>;
    if (op == &op::bitwise_or) return blocked_loop<T, T, std::bit_or<T>{}>;
    if (op == &op::bitwise_xor) return blocked_loop<T, T, std::bit_xor<T>{}>;
    if (op == &op::shift_left) return blocked_loop<T, T, kShiftLeft>;
    if (op == &op::shift_right) return blocked_loop<T, T, kShiftRight>;
  } else {
    if (op == &op::expm1) return loop<T, T, kExpm1>;
    if (op == &op::log1p) return loop<T, T, kLog1p>;
    if (op == &op::asinh) return loop<T, T, kAsinh>;
    if (op == &op::floor) return loop<T, T, kFloor>;
    if (op == &op::round) return loop<T, T, kRound>;
    if (op == &op::pow) return loop<T, T, kPow>;
    if (op == &op::fmod) return loop<T, T, kFmod>;
    if (op == &op::atan2) return loop<T, T, kAtan2>;
    if (op == &op::hypot) return loop<T, T, kHypot>;
    if (op == &op::copysign) return blocked_loop<T, T, kCopysign>;
    if (op == &op::divide) return loop<T, T, kDivide>;
    if (op == &op::exp) return loop<T, T, kExp>;
    if (op == &op::log) return loop<T, T, kLog>;
    if (op == &op::sqrt) return loop<T, T, kSqrt>;
    if (op == &op::tanh) return loop<T, T, kTanh>;
    if (op == &op::sigmoid) return loop<T, T, kSigmoid>;
    if (op == &op::erf) return loop<T, T, kErf>;
    if (op == &op::sin) return loop<T, T, kSin>;
    if (op == &op::cos) return loop<T, T, kCos>;
    if (op == &op::round_fp8) return loop<T, T, kRoundFp8>;
  }
  return nullptr;
}

}  // namespace

Loop real_loop(const Op* op, DType operand, DType result) {
  return visit_dtype(operand, [&]<class T>(T) { return plain_loop<T>(op, result); });
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(real_loop);

Loop find_loop(const Op& op, DType operand, DType result) {
  if (const Loop vectorized = find_vector_loop(op, operand, result)) return vectorized;
  if (const Loop vectorized = find_function_loop(op, operand)) return vectorized;
  const Loop plain = kind_of(std::max(operand, result)) == Kind::complex
                         ? find_complex_loop(op, operand, result)
                         : HWY_DYNAMIC_DISPATCH(real_loop)(&op, operand, result);
  if (plain == nullptr) throw TypeError("{}: not defined for {}", op.name, name_of(operand));
  return plain;
}

}  // namespace proa::cpu_kernels
#endif
